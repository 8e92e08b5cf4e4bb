import re

import pytest

from edgefed.experiments.sweep import run_sweep
from edgefed.experiments.sweep_file import read_sweep
from edgefed.experiments.trials import plan_trials
from edgefed_common.errors import InputError
from tests.experiments.conftest import write_blobs

DATA = '[settings]\ndata = "blobs.csv"\n'


def runs_of(path):
    return [trial.recipe.run for trial in plan_trials(read_sweep(path))]


def test_every_case_meets_every_point_of_every_grid(sweep_file):
    sweep = read_sweep(
        sweep_file("""
            seeds = [7, 9]
            [settings]
            rounds = 4
            epochs = 9
            [cases]
            small = { model = "mlp" }
            long = { rounds = 8 }
            [[grid]]
            epochs = [1, 2]
            batch-size = [16, 64]
            [[grid]]
            clients = [1]
        """)
    )
    assert sweep.seeds == (7, 9)
    assert sweep.axes == ["case", "epochs", "batch_size", "clients"]
    assert len(sweep.points) == 2 * (4 + 1)
    assert sweep.points[1].values == {"rounds": 4, "epochs": 1, "model": "mlp", "batch_size": 64}
    assert sweep.points[9].values == {"rounds": 8, "epochs": 9, "clients": 1}
    narrow = sweep.narrowed(3, ["long"])
    assert (narrow.seeds, narrow.chosen) == ((0, 1, 2), list(sweep.points[5:]))
    with pytest.raises(InputError, match="no case 'lung'; did you mean 'long'"):
        sweep.narrowed(None, ["lung"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no data; add data ="),
        ("format = 2\nnew = 1", "needs a newer edgefed"),
        ("[gird]", "did you mean 'grid'"),
        ("rounds = 3", "belongs under [settings]"),
        ("seed = 3", "did you mean 'seeds'"),
        ("seeds = 0", "in seeds"),
        ("seeds = [1, 1]", "seeds has 1 twice"),
        ('measures = ["test_acuracy"]', "did you mean 'test_accuracy'"),
        (DATA + "seeds = 3", "put seeds at the top"),
        (DATA + "[grid]\nseed = [1, 2]", "put seeds at the top"),
        (DATA + "[grid]\nepoch = [1]", "did you mean 'epochs'"),
        (DATA + "[grid]\nepochs = 2", "needs a list of values"),
        (DATA + "[grid]\nepochs = []", "needs a list of values"),
        (DATA + "[grid]\ndropout = [0, 0.0]", "dropout has 0 twice"),
        (DATA + "[[grid]]\nepochs = [1]\n[[grid]]\nepochs = [1]", "two grids both have"),
        (DATA + "[cases.a]\nepochs = 1\n[grid]\nepochs = [2]", "in both [grid] and the case 'a'"),
        (DATA + "[grid]\nepochs = [1, -1]", "(epochs=-1): epochs cannot be -1"),
        (DATA + '[grid]\nprecision = ["int8", "int4"]', "precision cannot be 'int4'"),
        (DATA + '[grid]\npartition = ["iid", "classes:9"]', "more than the data's 3 classes"),
        (DATA + "[grid]\nclients = [2, 900]", "more clients (900)"),
        (DATA + "[grid]\nquorum = [2, 11]", "asks for 11 of 10 clients"),
        (DATA + 'devices = ["pi"]', "no client 'pi'"),
        (DATA + '[grid]\nlabel = ["tree", "three"]', "did you mean 'tree'"),
        (DATA + '[grid]\nmodel = ["mlp", "mpl"]', "no model 'mpl'"),
        (DATA + "[grid]\ndp_noise = [1.0]", "--allow-unprotected-statistics"),
        (DATA + '[grid]\ndataset = ["a", "b"]', "add --fleet"),
        (DATA + 'test_data = "gone.csv"', "there is no file"),
        ('[settings]\ndata = "dry-baen"', "did you mean 'dry-bean'"),
        ('[settings]\ndata = "wisdm"', "set EDGEFED_DATA"),
        (DATA + '[cases.a]\nstart_from = "b"', "start_from names no case 'b'"),
        (DATA + '[cases.a]\nstart_from = "a"', "chains are not run"),
        (DATA + '[cases]\na = {max_rows = 99}\nb = {start_from = "a"}', "these test rows"),
        (
            DATA
            + "[grid]\n"
            + "".join(f"{k} = {list(range(1, 999))}\n" for k in ("rounds", "epochs", "q")),
            "the limit is 10,000",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_at_any_point_is_named_before_anything_is_written(sweep_file, text, message):
    path = sweep_file(text)
    with pytest.raises(InputError, match=re.escape(message)):
        run_sweep(read_sweep(path), path.parent / "out", jobs=1)
    assert not (path.parent / "out").exists()


def test_a_run_is_named_by_what_decides_it_and_by_nothing_else(sweep_file, tmp_path):
    write_blobs(tmp_path / "test.csv", seed=1)
    text = f'seeds = 1\n{DATA}test_data = "test.csv"\n'
    first = runs_of(sweep_file(text))
    reworded = f'title = "Other"\n{text}rounds = 50\n[grid]\nprecision = ["float16", "int8"]'
    assert runs_of(sweep_file(reworded)) == first * 2

    moved = tmp_path / "moved"
    moved.mkdir()
    for name in ("sweep.toml", "blobs.csv", "test.csv"):
        (moved / name).write_bytes((tmp_path / name).read_bytes())
    assert runs_of(moved / "sweep.toml") == first * 2

    names = [*first, *runs_of(sweep_file(text + "rounds = 51"))]
    for file in ("blobs.csv", "test.csv"):
        write_blobs(tmp_path / file, seed=2)
        names += runs_of(sweep_file(text))
    assert len(set(names)) == 4
