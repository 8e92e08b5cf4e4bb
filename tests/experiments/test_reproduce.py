import json

import pytest

from edgefed.experiments import reproductions
from edgefed.experiments.extra_scores import deviation
from edgefed.experiments.folder import SweepFolder
from edgefed.experiments.measures import MEASURES
from edgefed.experiments.outcomes import gather
from edgefed.experiments.sweep_file import read_sweep
from edgefed.experiments.trials import plan_trials
from edgefed_common.errors import InputError
from tests.conftest import ROOT
from tests.experiments.conftest import edgefed, results

pytestmark = pytest.mark.slow

NAMES = list(reproductions.titles())
FILES = [*map(reproductions.sweep_path, NAMES), *sorted((ROOT / "experiments").glob("*.toml"))]


def test_with_no_name_the_experiments_are_listed():
    assert set(json.loads(edgefed("reproduce", "--json").stdout)) == {
        "compression",
        *(f"pal-figure-{number}" for number in (5, 6, 7, 8)),
        "fledge-table-1",
        "fledge-figure-4",
    }
    with pytest.raises(InputError, match="did you mean 'compression'"):
        reproductions.sweep_path("compresion")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_sweep_file_is_valid_and_is_in_the_results_page(path, shared_data, monkeypatch):
    monkeypatch.setenv("EDGEFED_DATA", str(shared_data))
    assert plan_trials(read_sweep(path).narrowed(1, ()))
    shipped = path.parent.name == "papers"
    command = f"reproduce {path.stem}" if shipped else f"sweep experiments/{path.name}"
    assert f"edgefed {command}" in (ROOT / "docs" / "results.md").read_text()


@pytest.mark.parametrize("name", [name for name in NAMES if reproductions.published(name)])
def test_each_published_row_stands_beside_exactly_one_point(name, tmp_path):
    sweep, published = read_sweep(reproductions.sweep_path(name)), reproductions.published(name)
    points = gather(sweep, [], SweepFolder(tmp_path), published)
    matched = [point.published for point in points if point.published]
    assert sorted(map(str, matched)) == sorted(map(str, published))
    assert published[0].keys() <= {*sweep.axes, *MEASURES}


def test_deviation_gives_the_figures_of_pal_et_als_table_1():
    assert deviation(0.236408308, 0.172866923) == pytest.approx(0.31051, abs=1e-5)
    assert deviation(0.922480166, 0.928205132) == pytest.approx(0.00619, abs=1e-5)


def test_compression_shows_ours_beside_the_papers(shared_data, monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEFED_DATA", str(shared_data))
    done = edgefed("reproduce", "compression", "--seeds", 1, "--cases", "both", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    float16 = results(tmp_path)[1]
    assert f"{int(float16['gzip_bytes']):,} (44,082)" in done.stdout
    assert int(float16["gzip_bytes"]) < 44_082
    assert float(float16["last5_all_rows_accuracy"]) > 0.9
