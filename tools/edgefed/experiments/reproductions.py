"""The papers' experiments: NAME.toml is a sweep file, and NAME.csv has the paper's figures."""

import csv
from pathlib import Path

from edgefed_common.errors import InputError, suggestion
from edgefed_common.settings import read_toml

_FOLDER = Path(__file__).parent / "papers"


def titles() -> dict[str, str]:
    return {path.stem: read_toml(path)["title"] for path in sorted(_FOLDER.glob("*.toml"))}


def sweep_path(name: str) -> Path:
    if name not in (names := titles()):
        hint = suggestion(name, names) or f"; choose from {', '.join(names)}"
        raise InputError(f"no experiment {name!r}{hint}")
    return _FOLDER / f"{name}.toml"


def published(name: str) -> list[dict[str, str]]:
    """Only what the paper gives in its text or tables. Nothing is read off a plot."""
    path = _FOLDER / f"{name}.csv"
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.is_file() else []
