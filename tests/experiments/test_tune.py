import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec

from edgefed.cli.tune import tune
from edgefed.partitions import set_aside
from edgefed_common.data import read_table
from edgefed_common.errors import InputError
from edgefed_server.bundling import build_bundle
from edgefed_server.run_folder import RunFolder
from tests.experiments.conftest import edgefed, write_blobs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner"),
]

SMALL = ("--clients", 2, "--rounds", 3, "--seed", 3)


def run_tune(*arguments):
    return CliRunner().invoke(tune, list(map(str, arguments)), catch_exceptions=False).stdout


def test_the_result_fits_the_limit_and_an_esp32_and_owes_nothing_to_test_rows(tmp_path):
    data, out = write_blobs(tmp_path / "blobs.csv"), tmp_path / "tuned.keras"
    flags = ("--data", data, *SMALL, "--max-bytes", 4000, "--trials", 2, "--out", out)
    printed = run_tune(*flags)
    first, second = (line.split() for line in printed.splitlines()[1:3])
    assert float(first[0]) <= float(second[0])
    assert "`simulate --seed 3`" in printed

    edgefed("simulate", "--data", data, *SMALL, "--model", out, "--out", tmp_path / "run")
    run = RunFolder(tmp_path / "run")
    assert len(run.model("int8")) == int(first[2].replace(",", "")) <= 4000
    assert run.summary().files["float32"].clients.loss == pytest.approx(float(first[0]), abs=1e-4)
    assert run.rounds()[0].server_accuracy < 0.7 < run.summary().test_accuracy["int8"]
    key = ec.generate_private_key(ec.SECP256R1())
    assert build_bundle("tuned", 1, run.schema(), run.model("int8"), key)

    lines = data.read_text().splitlines()
    for position in set_aside(read_table(data), 3)[1].positions:
        lines[position + 1] = "9,9,9,9,9,9," + lines[position + 1].rpartition(",")[2]
    data.write_text("\n".join([*lines, ""]))
    assert run_tune(*flags, "--overwrite") == printed


@pytest.mark.parametrize("shape", [(20, 3), (12, 12, 2), (3, 4, 4, 2)])
def test_windows_images_and_volumes_get_a_network(shape):
    from edgefed_models import tuning

    choices = {"convolutions": 1, "filters_0": 4, "size": 3, "pool": 2, "hidden_layers": 0}
    network = tuning.build(choices, shape, 5, seed=0)
    kernel, positions = {2: (3, 10), 3: (9, 36), 4: (3, 24)}[len(shape)]
    assert network.parameters == (kernel * shape[-1] + 1) * 4 + (positions * 4 + 1) * 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-bytes", 300], "even a single dense layer is too large: its int8 file has"),
        (["--model", "mlp"], "leave out --model"),
        (["--test-data", "blobs.csv"], "would spoil them"),
        (["--dp-epsilon", 8], "outside any privacy guarantee"),
        (["--out", "model.h5"], "must end in .keras"),
        (["--out", "mine.keras"], "add --overwrite"),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_written(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_blobs(tmp_path / "blobs.csv")
    (tmp_path / "mine.keras").write_text("mine")
    with pytest.raises(InputError, match=message):
        run_tune("--data", "blobs.csv", *flags)
    assert {path.name: path.read_text() for path in tmp_path.glob("*.keras")} == {
        "mine.keras": "mine"
    }
