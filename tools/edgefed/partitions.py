"""Dividing one table among simulated clients, and setting test rows aside."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edgefed_common.data import DataOptions, Table
from edgefed_common.data.holdout import holdout_rule
from edgefed_common.data.options import DEFAULT_OPTIONS
from edgefed_common.data.series import spaced
from edgefed_common.data.table import GroupBy, Origin
from edgefed_common.engine import Labels, Positions
from edgefed_common.errors import InputError, suggestion
from edgefed_common.wording import plural

DEFAULT_CLIENTS = 10
MAX_CLIENTS = 10_000
TEST_SHARE = 0.2
_TEST_BLOCKS = 10
_LONGEST_NAME = 100
_LEAST_PIECE_WINDOWS = 8
_PIECES_A_CLIENT = 25

_KINDS = ("iid", "dirichlet", "classes", "column", "file", "folder")
FORMS = "iid, dirichlet:ALPHA, classes:K, column:COL, file or folder"


@dataclass(frozen=True)
class PartitionRule:
    kind: Literal["iid", "dirichlet", "classes", "groups"]
    alpha: float = 1.0
    classes: int = 1
    by: GroupBy = None


def parse_groups(text: str | None) -> GroupBy:
    """What --test-by names: file, folder, a column, or column:COL for one of those two names."""
    if text is None or text.lower() not in {origin.value for origin in Origin}:
        return text and text.removeprefix("column:")
    return Origin(text.lower())


def parse_partition(text: str) -> PartitionRule:
    kind, _, argument = (part.strip() for part in text.partition(":"))
    match kind.lower():
        case "iid" if not argument:
            return PartitionRule("iid")
        case "dirichlet":
            try:
                alpha = float(argument)
            except ValueError:
                alpha = math.nan
            if not 0 < alpha <= 1e9:
                raise InputError(f"partition {text!r} needs a number above 0, as in dirichlet:0.5")
            return PartitionRule("dirichlet", alpha=alpha)
        case "classes":
            if not argument.isdecimal() or int(argument) < 1:
                raise InputError(f"partition {text!r} needs a count above 0, as in classes:4")
            return PartitionRule("classes", classes=int(argument))
        case "column" if argument:
            return PartitionRule("groups", by=argument)
        case "file" | "folder" if not argument:
            return PartitionRule("groups", by=Origin(kind.lower()))
    hint = "" if kind.lower() in _KINDS else suggestion(kind, _KINDS)
    raise InputError(f"no partition {text!r}: choose {FORMS}{hint}")


def partition(
    table: Table, how: PartitionRule, clients: int | None, seed: int, window: int | None = None
) -> dict[str, Table]:
    """Give each row to one client, and each client at least one row. Rows keep their order.

    For a window, whole stretches of rows are dealt out. For anomalies a client gets one stretch.
    """
    random = np.random.default_rng([seed, 1])
    if how.kind == "groups":
        return _by_group(table, how.by, clients, random)
    if how.kind != "iid" and table.task != "classification":
        raise InputError(f"partition {how.kind} needs classes; use iid, file, folder or column:COL")
    count = DEFAULT_CLIENTS if clients is None else clients
    labels, lengths = _pieces(table, window, count)
    _check_count(count, len(labels), f"{'stretches' if window else 'rows'} in {table.name}")
    if table.task == "anomaly":
        owners = np.arange(len(labels)) * count // len(labels)
    elif how.kind == "iid":
        owners = random.permutation(len(labels)) % count
    elif how.kind == "dirichlet":
        owners = _dirichlet(labels, how.alpha, count, random)
    else:
        owners = _by_classes(labels, how.classes, count, random)
    return _numbered(table, np.repeat(owners, lengths))


def set_aside(
    table: Table, seed: int, options: DataOptions = DEFAULT_OPTIONS, window: int | None = None
) -> tuple[Table, Table]:
    """Return the rows for the clients, and the fifth that no client sees."""
    random = np.random.default_rng([seed, 0])
    labels, lengths = _pieces(table, window, DEFAULT_CLIENTS)
    test = np.zeros(len(labels), np.bool_)
    rule = holdout_rule(table, options)
    if rule == "tail":
        test[len(labels) - round(len(labels) * TEST_SHARE) :] = True
    elif rule == "blocks":
        test[_test_blocks(labels - labels.min(), random)] = True
        for rows in _rows_by_value(labels):
            # No blocks hold a fair part of a class with one or two short events.
            if not TEST_SHARE / 4 <= test[rows].mean() <= 0.5:
                test[rows] = np.arange(len(rows)) >= len(rows) - round(len(rows) * TEST_SHARE)
    else:
        for rows in _rows_by_value(labels):
            test[random.permutation(rows)[: round(len(rows) * TEST_SHARE)]] = True
    if not test.any():
        classes = f" in {len(table.class_counts)} classes" * bool(table.classes)
        raise InputError(
            f"{table.name} has {plural(len(table), 'row')}{classes}, too few to set a fifth aside "
            f"for testing{f' in windows of {window}' * bool(window)}"
        )
    test = np.repeat(test, lengths)
    return table.subset(~test), table.subset(test)


def set_groups_aside(table: Table, by: GroupBy, seed: int) -> tuple[Table, Table, list[str]]:
    """The same with a fifth of the groups, whole. Also gives their names."""
    names, groups = table.grouped(by, testing=True)
    if len(names) < 2:
        raise InputError(f"--test-by needs at least two {_groups(by)}, and {table.name} has one")
    order = np.random.default_rng([seed, 0]).permutation(len(names))
    chosen = np.sort(order[: max(round(len(names) * TEST_SHARE), 1)])
    test = np.isin(groups, chosen)
    return table.subset(~test), table.subset(test), [names[n] for n in chosen]


def _pieces(table: Table, window: int | None, clients: int) -> tuple[Labels, Positions | int]:
    """The class and the length of each part that stays whole: a row, or a stretch of a run."""
    if window is None:
        return table.labels, 1
    runs = table.runs(window)
    edges = np.unique(np.concatenate([[0, len(table)], runs.starts, runs.stops]))
    size = max(_LEAST_PIECE_WINDOWS * window, len(table) // (_PIECES_A_CLIENT * max(clients, 1)))
    lengths = np.diff(edges)
    counts = -(-lengths // size)
    offsets = (
        spaced(0 * counts, counts, 1) * np.repeat(lengths, counts) // np.repeat(counts, counts)
    )
    starts = np.repeat(edges[:-1], counts) + offsets
    return table.y[table.positions[starts]], np.diff(starts, append=len(table))


def _numbered(table: Table, owners: NDArray[Any]) -> dict[str, Table]:
    return {f"client-{n}": table.subset(rows) for n, rows in enumerate(_rows_by_value(owners))}


def _groups(by: GroupBy) -> str:
    return f"{by.value}s" if isinstance(by, Origin) else f"values of {by!r}"


def _test_blocks(labels: Labels, random: Generator) -> Positions:
    """Whole runs of rows: of many draws, the one that comes nearest to a fifth of each class."""
    count = min(len(labels), round(_TEST_BLOCKS / TEST_SHARE))
    blocks = np.array_split(np.arange(len(labels)), count)
    counts = np.array([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in blocks])
    shares = (counts / np.maximum(counts.sum(axis=0), 1))[:, counts.any(axis=0)]
    draws = [random.permutation(count)[: round(count * TEST_SHARE)] for _ in range(200)]
    best = min(draws, key=lambda draw: ((shares[draw].sum(axis=0) - TEST_SHARE) ** 2).sum())
    return np.concatenate([np.arange(0), *(blocks[index] for index in best)])


def _check_count(clients: int, most: int, what: str) -> None:
    if not 1 <= clients <= MAX_CLIENTS and clients <= most:
        raise InputError(f"there can be 1 to {MAX_CLIENTS:,} clients, not {clients:,}")
    if clients > most:
        raise InputError(
            f"more clients ({clients:,}) than {what} ({most:,}); ask for fewer with --clients"
        )


def _rows_by_value(values: NDArray[Any]) -> list[Positions]:
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def _dirichlet(labels: Labels, alpha: float, clients: int, random: Generator) -> Positions:
    """Each class is divided in shares drawn from Dir(alpha), as in Yurochkin et al. (2019)."""
    owners = np.empty(len(labels), np.int64)
    for rows in _rows_by_value(labels):
        ends = np.round(np.cumsum(random.dirichlet(np.full(clients, alpha))) * len(rows))
        owners[random.permutation(rows)] = np.searchsorted(ends, np.arange(len(rows)), "right")
    sizes = np.bincount(owners, minlength=clients)
    for empty in np.flatnonzero(sizes == 0):
        richest = sizes.argmax()
        owners[random.choice(np.flatnonzero(owners == richest))] = empty
        sizes[richest] -= 1
    return owners


def _by_classes(labels: Labels, each: int, clients: int, random: Generator) -> Positions:
    """Each client in turn takes the classes that the fewest hold, so every class is held."""
    by_class = _rows_by_value(labels)
    if each > len(by_class):
        raise InputError(f"classes:{each} asks for more than the data's {len(by_class)} classes")
    if each * clients < len(by_class):
        raise InputError(
            f"{plural(clients, 'client')} with classes:{each} cannot hold all {len(by_class)} "
            "classes; raise either number"
        )
    sizes = np.array([len(rows) for rows in by_class])
    held = np.zeros(len(by_class))
    holders: list[list[int]] = [[] for _ in by_class]
    for client in range(clients):
        turns = np.where(held < sizes, held + random.random(len(held)), np.inf)
        taken = np.argsort(turns)[:each]
        if np.isinf(turns[taken]).any():
            raise InputError(
                f"too few rows to give {each} classes to each of {clients:,} clients; "
                "ask for fewer with --clients"
            )
        held[taken] += 1
        for index in taken:
            holders[index].append(client)
    owners = np.empty(len(labels), np.int64)
    for rows, among in zip(by_class, holders, strict=True):
        owners[random.permutation(rows)] = np.resize(among, len(rows))
    return owners


def _by_group(
    table: Table, by: GroupBy, clients: int | None, random: Generator
) -> dict[str, Table]:
    """A client for each group; fewer clients each take several whole groups."""
    names, groups = table.grouped(by)
    count = len(names) if clients is None else clients
    _check_count(count, len(names), _groups(by))
    if count < len(names):
        in_text_order = np.argsort(np.argsort(names))
        return _numbered(table, (random.permutation(len(names)) % count)[in_text_order][groups])
    parts = _numbered(table, groups)
    named = isinstance(by, Origin) and max(map(len, names)) <= _LONGEST_NAME
    return dict(zip(names, parts.values(), strict=True)) if named else parts
