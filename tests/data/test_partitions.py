import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgefed.cli.data import data
from edgefed.partitions import parse_partition, partition, set_aside
from edgefed_common.data import DataOptions, DataSource, hold_out, read_table, table_from_arrays
from edgefed_common.errors import InputError
from edgefed_server.schema import agree_schema
from tests.data.samples import arrays_of, labels_of, read_text, text_of


def table_of(*class_sizes):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return table_from_arrays(np.arange(len(y))[:, None], y)


def divide(table, how, clients, seed=0):
    return partition(table, parse_partition(how), clients, seed)


def run(*arguments):
    return CliRunner().invoke(data, list(map(str, arguments)), catch_exceptions=False)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(
    st.sampled_from(["iid", "dirichlet:0.001", "dirichlet:1"]),
    st.integers(1, 60),
    st.integers(0, 9),
)
def test_each_row_goes_to_one_client_and_no_client_is_empty(how, clients, seed):
    parts = divide(table_of(40, 1, 19), how, clients, seed)

    assert list(parts) == [f"client-{n}" for n in range(clients)]
    assert all(len(part) and (np.diff(part.positions) > 0).all() for part in parts.values())
    assert sorted(np.concatenate([part.positions for part in parts.values()])) == list(range(60))


@pytest.mark.parametrize(("each", "clients"), [(1, 7), (2, 4), (4, 10), (7, 3)])
def test_each_client_has_k_classes_and_every_class_is_held(each, clients):
    parts = divide(table_of(*[30] * 7), f"classes:{each}", clients).values()

    assert [len(part.class_counts) for part in parts] == [each] * clients
    assert sum(map(len, parts)) == 210


@pytest.mark.parametrize("alpha", [0.3, 5])
def test_dirichlet_shares_have_the_variance_that_alpha_gives(alpha):
    parts = divide(table_of(*[500] * 100), f"dirichlet:{alpha}", 10).values()

    shares = [np.bincount(part.labels, minlength=100) / 500 for part in parts]

    assert np.var(shares) == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.2)


def test_a_column_gives_a_client_for_each_value_and_is_no_feature(tmp_path):
    text = "Site,a,label\n10,0.5,x\n2,1.5,y\n10,2.5,y\n7,3.5,x\n"
    table = read_text(tmp_path, text, group_by="site")

    parts = divide(table, "column:site", None).values()

    assert table.features == ("a",)
    assert [part.positions.tolist() for part in parts] == [[1], [3], [0, 2]]
    assert any({0, 2} <= set(part.positions) for part in divide(table, "column:site", 2).values())
    with pytest.raises(InputError, match=r"4.*'site'.*3"):
        divide(table, "column:site", 4)


@pytest.mark.parametrize(
    ("how", "clients", "cause"),
    [
        ("iid", 10, r"more clients \(10\) than rows in arrays \(9\)"),
        ("iid", 0, "1 to 10,000 clients"),
        ("classes:4", 2, "more than the data's 3 classes"),
        ("classes:1", 2, "cannot hold all 3 classes"),
        ("classes:3", 4, "too few rows"),
        ("classes:x", 2, "needs a count"),
        ("dirichlet:nan", 2, "needs a number above 0"),
        ("dirichet:1", 2, "did you mean 'dirichlet'"),
        ("column:", 2, "column:COL"),
    ],
)
def test_an_impossible_partition_is_one_clear_message(how, clients, cause):
    with pytest.raises(InputError, match=cause):
        divide(table_of(3, 3, 3), how, clients)


def test_a_fifth_of_each_class_is_set_aside_by_the_seed():
    table = table_of(500, 50, 5)

    rest, test = set_aside(table, 0)

    assert test.class_counts == {"0": 100, "1": 10, "2": 1}
    assert sorted([*rest.positions, *test.positions]) == list(range(555))
    assert test.digest() == set_aside(table, 0)[1].digest() != set_aside(table, 1)[1].digest()


def test_a_log_is_set_aside_in_blocks_with_every_class_or_as_its_tail():
    table = table_of(800, 100, 100)

    blocks = set_aside(table, 0, DataOptions(holdout="blocks"))[1]
    tail = set_aside(table, 0, DataOptions(holdout="tail"))[1]

    assert np.count_nonzero(np.diff(blocks.positions) > 1) < 10
    assert blocks.class_counts == {"0": 160, "1": 20, "2": 20}
    assert tail.positions.tolist() == list(range(800, 1000))


@pytest.mark.parametrize("seed", range(3))
def test_a_class_of_one_short_event_is_set_aside_in_part(seed):
    table = table_of(2010, 15, 1975)

    test = set_aside(table, seed, DataOptions(holdout="blocks"))[1]

    assert test.class_counts["1"] == 3


def awkward_csv(folder, timed):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3)) * [1e-9, 1, 1e12]
    labels = random.choice(["=1+1", "<script>", 'a, "b"', "-1"], 300)
    rows = [
        [f"2026-01-01 10:{n // 60:02}:{n % 60:02}"] * timed + [*x[n], labels[n]] for n in range(300)
    ]
    rows[7][-2] = ""
    header = ["when"] * timed + ["@a", "b", "c", "kind"]
    (folder / "all.csv").write_text(text_of([header, *rows]))
    return folder / "all.csv"


def windows_npz(folder, _):
    x = np.random.default_rng(0).normal(size=(300, 4, 2))
    np.savez(folder / "all.npz", x=x, y=np.arange(300) % 3)
    return folder / "all.npz"


@pytest.mark.parametrize(("make", "timed"), [(awkward_csv, 0), (awkward_csv, 1), (windows_npz, 0)])
def test_agents_on_split_files_have_exactly_the_simulated_clients_rows(tmp_path, make, timed):
    path = make(tmp_path, timed)
    run(
        "split",
        path,
        "--clients",
        3,
        "--partition",
        "dirichlet:2",
        "--seed",
        5,
        "--out",
        tmp_path / "out",
    )
    simulated = {
        name: hold_out(part) for name, part in divide(read_table(path), "dirichlet:2", 3, 5).items()
    }
    schema = agree_schema({name: local.survey() for name, local in simulated.items()}).schema

    for name, local in simulated.items():
        file = tmp_path / "out" / (name + path.suffix)
        real = DataSource(file, DataOptions(), tmp_path / name).open("session")
        assert replace(real.survey(), warnings=()) == replace(local.survey(), warnings=())
        np.testing.assert_equal(arrays_of(real.training(schema)), arrays_of(local.training(schema)))
        np.testing.assert_equal(arrays_of(real.held_out(schema)), arrays_of(local.held_out(schema)))


def test_split_files_keep_formulas_as_text_even_with_one_row(tmp_path):
    (tmp_path / "all.csv").write_text("=a,label\n610.291,=1+1\n")

    run("split", tmp_path / "all.csv", "--clients", 1, "--out", tmp_path)

    assert (tmp_path / "client-0.csv").read_text() == "'=a,label\n610.291,'=1+1\n"
    table = read_table(tmp_path / "client-0.csv")
    assert (table.features, labels_of(table)) == (("=a",), ["=1+1"])


def test_split_overwrites_only_when_asked_and_leaves_no_stale_client(tmp_path):
    arguments = ("split", awkward_csv(tmp_path, 0), "--out", tmp_path / "out")
    run(*arguments, "--clients", 3)

    with pytest.raises(InputError, match="--overwrite"):
        run(*arguments, "--clients", 2)
    with pytest.raises(InputError, match="--clients"):
        run(*arguments, "--clients", 301, "--overwrite")
    assert len(list((tmp_path / "out").iterdir())) == 3
    run(*arguments, "--clients", 2, "--overwrite")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "client-0.csv",
        "client-1.csv",
    ]


def test_inspect_prints_what_training_would_see(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "k,a,b,c,d\n1,0.5,1,1,7\n2,,2,2,9\n2,1.5,3,3,7\n1,2.5,4,4,8\n"
    )
    arguments = (
        "inspect",
        tmp_path / "rows.csv",
        "--label",
        "k",
        "--drop",
        "b, C",
        "--max-rows",
        3,
    )

    facts = json.loads(run(*arguments, "--json").stdout)

    assert (facts["rows"], facts["features"], facts["classes"]) == (3, ["a", "d"], {"1": 1, "2": 2})
    assert len(facts["warnings"]) == 2
    assert "warning: column 'a': 1 missing cell" in run(*arguments).stdout
