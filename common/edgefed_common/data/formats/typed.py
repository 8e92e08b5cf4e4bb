"""Tables that are stored by columns, with a name and a type for each: Parquet and data frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgefed_common.data.cells import Cells, cell_of
from edgefed_common.data.formats.files import check_expansion, decoding
from edgefed_common.data.limits import MAX_COLUMNS, MAX_ROWS
from edgefed_common.data.names import positional_name, tidy
from edgefed_common.errors import InputError

_BATCH_CELLS = 1 << 16


@dataclass(frozen=True)
class TypedColumns:
    names: list[str]
    parts: Callable[[], Iterator[list[Cells]]]
    """Goes through the rows, giving all columns of some at a time."""


def frame_columns(frame: Any) -> TypedColumns:
    """A pandas DataFrame, whose index counts only if it holds times."""
    names = frame_names(frame)
    columns = [frame.iloc[:, place] for place in range(len(names))]
    if frame.index.dtype.kind in "Mm" and (time := str(frame.index.name or "index")) not in names:
        names.append(time)
        columns.append(frame.index.to_series())

    def cells(part: Any) -> Cells:
        if part.dtype.kind in "iuf" and (values := part.to_numpy()).dtype.kind in "iuf":
            return values  # type: ignore[no-any-return]
        return ["" if gap else cell_of(x) for x, gap in zip(part, part.isna(), strict=True)]

    def parts() -> Iterator[list[Cells]]:
        size = max(1000, _BATCH_CELLS // max(1, len(names)))
        for start in range(0, len(frame) if names else 0, size):
            yield [cells(column.iloc[start : start + size]) for column in columns]

    return TypedColumns(names, parts)


def frame_names(frame: Any) -> list[str]:
    """pandas numbers the columns that were given no names."""
    titles = (" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame)
    return [
        positional_name(n) if title == n else tidy(str(title)) for n, title in enumerate(titles)
    ]


def parquet_columns(path: Path) -> TypedColumns:
    try:
        from pyarrow import parquet, types
    except ImportError:
        raise InputError(
            f"{path.name} is Parquet, which needs the server extra; on a device, use CSV"
        ) from None

    with decoding(path, "Parquet"), parquet.ParquetFile(path) as file:
        about, names = file.metadata, file.schema_arrow.names
        if about.num_rows > MAX_ROWS or about.num_columns > MAX_COLUMNS:
            raise InputError(
                f"{path.name} is past the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns"
            )
        stored_bytes = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        cell_count = about.num_rows * about.num_columns
        check_expansion(path, max(stored_bytes, cell_count), path.stat().st_size)

    def cells(column: Any) -> Cells:
        if types.is_integer(column.type) or types.is_floating(column.type):
            return column.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
        if types.is_timestamp(column.type):  # Python's datetime has no nanoseconds.
            column = column.cast("string")
        return list(map(cell_of, column.to_pylist()))

    def parts() -> Iterator[list[Cells]]:
        with decoding(path, "Parquet"), parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(max(100, _BATCH_CELLS // max(1, len(names)))):
                yield list(map(cells, batch.columns))

    return TypedColumns(names, parts)
