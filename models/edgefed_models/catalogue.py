"""The built-in models' names, and the check of `--model` that needs no TensorFlow."""

from pathlib import Path

from edgefed_common.errors import InputError, suggestion
from edgefed_common.settings import AUTO_MODEL
from edgefed_models import keras_file

BUILT_IN = (
    "bean-cnn",
    "bean-cnn-large",
    "mlp",
    "linear",
    "raw-cnn",
    "mel-cnn",
    "blond-cnn",
    "blond-lstm",
    "blond-resnet",
    "blond-densenet",
    "femnist-cnn",
    "shakespeare-lstm",
)


def check_model(name_or_path: str | Path) -> None:
    """Refuse an unknown name, or a file that is no safe Keras model."""
    read_model(name_or_path)


def read_model(name_or_path: str | Path) -> bytes | None:
    """The checked content of a model file, or None for a built-in model."""
    name = str(name_or_path)
    if name in (*BUILT_IN, AUTO_MODEL):
        return None
    path = Path(name).expanduser()
    if path.suffix.lower() in keras_file.SUFFIXES:
        return keras_file.read(path)
    if (path / "model.keras").is_file():
        raise InputError(f"{path} is a folder; to start from its model, name {path}/model.keras")
    if path.suffix or path.is_file() or (path / "saved_model.pb").is_file():
        raise InputError(
            f"{path} is not a .keras or .h5 file; load it in Keras and save it with"
            " model.save('model.keras')"
        )
    hint = suggestion(name, BUILT_IN) or f"; name a .keras file or one of {', '.join(BUILT_IN)}"
    raise InputError(f"no model {name!r}{hint}")
