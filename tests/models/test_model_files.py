"""Names and files that are refused without starting TensorFlow."""

import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common.errors import InputError
from edgefed_models.catalogue import BUILT_IN, check_model

DENSE = {"module": "keras.layers", "class_name": "Dense", "config": {"units": 2}}


def write_model(path, layers=(DENSE,), kind="Sequential", version="3.16.0", **replaced):
    members = {
        "metadata.json": json.dumps({"keras_version": version}),
        "config.json": json.dumps({"class_name": kind, "config": {"layers": layers}}),
        "model.weights.h5": b"\x89HDF" + bytes(100),
    } | replaced
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return path


def test_built_in_names_and_a_plain_file_pass(tmp_path):
    for model in (*BUILT_IN, write_model(tmp_path / "a model.KERAS")):
        assert check_model(model) is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bean_cnn", "'bean-cnn'"),
        ("transformer", "bean-cnn, bean-cnn-large, mlp"),
        ("missing.keras", "missing.keras"),
        ("old.h5", "old.h5"),
        ("model.tflite", r"model\.save"),
        ("", "''"),
    ],
)
def test_a_wrong_name_gets_its_fix(name, message):
    with pytest.raises(InputError, match=message):
        check_model(name)


def test_a_run_folder_points_to_its_model(tmp_path):
    write_model(tmp_path / "model.keras")
    with pytest.raises(InputError, match=f"{tmp_path}/model.keras"):
        check_model(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"layers": [{"class_name": "Functional", "config": [{"class_name": "Lambda"}]}]},
            "Lambda",
        ),
        ({"layers": [{"module": "builtins", "class_name": "function", "config": "mine"}]}, "mine"),
        ({"layers": [{"module": "keras.layers", "class_name": "TFSMLayer"}]}, "TFSMLayer"),
        ({"kind": "MyModel"}, "MyModel"),
        ({"version": "unknown"}, "damaged"),
        ({"layers": [{"class_name": "StringLookup", "config": {"vocabulary": "a"}}]}, "Lookup"),
        ({"layers": [{**DENSE, "build_config": {"class_name": "__lambda__"}}]}, "lambda"),
        ({"config.json": "{"}, "damaged"),
        ({"config.json": "[]"}, "damaged"),
        ({"config.json": "[" * 100_000}, "damaged"),
        ({"model.weights.h5": None}, "model.weights.h5"),
        ({"model.weights.h5": b"text"}, "HDF5"),
    ],
)
def test_a_file_that_is_no_safe_model_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        check_model(write_model(tmp_path / "model.keras", **changes))


@pytest.mark.parametrize(("member", "size_mb"), [("model.weights.h5", 129), ("config.json", 9)])
def test_a_file_that_expands_past_the_limit_is_refused(tmp_path, member, size_mb):
    path = write_model(tmp_path / "model.keras", **{member: bytes(size_mb * 2**20)})
    assert path.stat().st_size < 2**20
    with pytest.raises(InputError, match=member):
        check_model(path)


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "model.keras").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="128 MB"):
        check_model(tmp_path / "model.keras")


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(place=st.integers(0, 450), byte=st.none() | st.integers(0, 255))
def test_a_cut_or_altered_file_is_refused_or_reads_the_same(tmp_path_factory, place, byte):
    from edgefed_models.catalogue import read_model

    path = write_model(tmp_path_factory.getbasetemp() / "altered.keras")
    whole, content = read_model(path), path.read_bytes()
    path.write_bytes(
        content[:place] + (b"" if byte is None else bytes([byte]) + content[place + 1 :])
    )
    try:
        assert read_model(path) == whole
    except InputError as error:
        assert "altered.keras" in str(error)
