import numpy as np
import pytest

from edgefed.datasets import default_model, load
from edgefed.partitions import parse_partition, partition, set_aside
from edgefed_common.data import DataOptions, hold_out, read_table
from edgefed_common.errors import InputError
from edgefed_server.schema import agree_schema
from tests.data.samples import arrays_of, said

pytestmark = pytest.mark.slow

BEANS = {
    "BARBUNYA": 1322,
    "BOMBAY": 522,
    "CALI": 1630,
    "DERMASON": 3546,
    "HOROZ": 1928,
    "SEKER": 2027,
    "SIRA": 2636,
}


@pytest.fixture(scope="module")
def beans(shared_data):
    return read_table(shared_data / "dry-bean" / "Dry_Bean_Dataset.csv")


@pytest.fixture
def as_saved(shared_data):
    return lambda name, **kwargs: read_table(shared_data / "as-saved" / f"{name}.csv", **kwargs)


@pytest.fixture
def named(shared_data, monkeypatch):
    monkeypatch.setenv("EDGEFED_DATA", str(shared_data))
    return lambda name, column=None, **options: load(name, DataOptions(**options), column)


def test_the_three_forms_of_dry_bean_are_one_table(shared_data, beans):
    path = shared_data / "dry-bean" / "Dry_Bean_Dataset.csv"
    expected = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(16))

    assert (beans.class_counts, beans.warnings) == (BEANS, ())
    assert (beans.x == expected).all()
    for suffix in (".arff", ".xlsx"):
        assert read_table(path.with_suffix(suffix)).digest() == beans.digest()


@pytest.mark.parametrize(
    "name", ["semicolon_decimal_comma", "blank_first_line_no_header", "no_header_int_labels"]
)
def test_other_savings_of_dry_bean_have_its_values(as_saved, beans, name):
    table = as_saved(name)

    np.testing.assert_allclose(table.x, beans.x, rtol=1e-5)
    assert sorted(table.class_counts.values()) == sorted(BEANS.values())


@pytest.mark.parametrize(
    ("name", "sizes", "warnings"),
    [
        ("bom_semicolon_comma_partial", (10_065, 16, 6), []),
        ("index_column", (9_074, 16, 7), [("index",)]),
        ("bom_missing_empty_rows", (150, 5, 3), [("1 missing cell",)]),
        (
            "label_not_last",
            (13_611, 17, 7),
            [("ShapeFactor5", "constant"), ("roundness", "2 missing"), ("Compactness", "comma")],
        ),
        (
            "dirty_labels_and_cells",
            (9_527, 16, 11),
            [("Class", "D3RMAS0N", "56"), ("Compactness", "0.9293 cm", "258")],
        ),
    ],
)
def test_files_as_people_saved_them(as_saved, name, sizes, warnings):
    table = as_saved(name)

    assert (len(table), len(table.features), len(table.class_counts), table.label) == (
        *sizes,
        "Class",
    )
    assert all(said(table, *words) for words in warnings)


def test_the_survey_names_the_device_that_lost_its_decimal_points(as_saved, beans):
    parts = partition(beans, parse_partition("iid"), 2, 0) | {
        "odd": as_saved("lost_decimal_points")
    }

    agreement = agree_schema({name: hold_out(part).survey() for name, part in parts.items()})

    assert list(agreement.left_out) == ["odd"]
    assert "'Perimeter'" in agreement.left_out["odd"]


def test_a_file_without_labels_is_refused_for_training_but_not_for_prediction(as_saved, beans):
    schema = agree_schema({"all": hold_out(beans).survey()}).schema

    with pytest.raises(InputError, match="--label"):
        as_saved("no_label_column")
    for name in ("no_label_column", "no_header_int_labels"):
        x = np.concatenate(list(as_saved(name, schema=schema).scaled(schema)))
        np.testing.assert_allclose(x, arrays_of(beans.rows(schema))[0], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "column", "shape", "classes", "clients", "model"),
    [
        ("wisdm", "user", (42,), 6, 36, "bean-cnn"),
        ("room-occupancy", None, (16,), 4, 10, "bean-cnn"),
        ("femnist", "writer", (28, 28, 1), 62, 184, "femnist-cnn"),
        ("shakespeare", "speaker", (80,), 80, None, "shakespeare-lstm"),
        ("plaid", None, (192, 12), 11, 10, "blond-cnn"),
    ],
)
def test_a_named_set_makes_a_fleet_with_nobody_left_out(
    named, name, column, shape, classes, clients, model
):
    table = named(name, column)
    how = parse_partition(f"column:{column}" if column else "dirichlet:1")
    parts = partition(set_aside(table, 0)[0], how, None, 0)

    agreement = agree_schema({name: hold_out(part).survey() for name, part in parts.items()})

    assert (table.name, default_model(table), agreement.left_out) == (name, model, {})
    assert (agreement.schema.shape, len(agreement.schema.classes)) == (shape, classes)
    assert len(parts) == clients if clients else len(parts) > 500


def test_leaf_shards_hold_the_same_images_as_the_subset(shared_data, named):
    subset = named("femnist", "writer")

    shards = named(str(shared_data / "femnist" / "leaf"), "writer")

    images = {row.tobytes() for row in subset.x[np.isin(subset.groups, shards.groups)]}
    assert len(set(shards.groups)) == 10
    assert all(row.tobytes() in images for row in shards.x)
