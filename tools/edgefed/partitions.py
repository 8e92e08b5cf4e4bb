"""Dividing one table among simulated clients, and setting test rows aside."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edgefed_common.data import DataOptions, Table
from edgefed_common.data.holdout import holdout_rule
from edgefed_common.data.names import natural_order
from edgefed_common.data.options import DEFAULT_OPTIONS
from edgefed_common.engine import Labels, Positions
from edgefed_common.errors import InputError, suggestion
from edgefed_common.wording import plural

DEFAULT_CLIENTS = 10
MAX_CLIENTS = 10_000
TEST_SHARE = 0.2
_TEST_BLOCKS = 10

_KINDS = ("iid", "dirichlet", "classes", "column")
_FORMS = "iid, dirichlet:ALPHA, classes:K or column:COL"


@dataclass(frozen=True)
class PartitionRule:
    kind: Literal["iid", "dirichlet", "classes", "column"]
    alpha: float = 1.0
    classes: int = 1
    column: str | None = None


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
            return PartitionRule("column", column=argument)
    hint = "" if kind.lower() in _KINDS else suggestion(kind, _KINDS)
    raise InputError(f"no partition {text!r}: choose {_FORMS}{hint}")


def partition(table: Table, how: PartitionRule, clients: int | None, seed: int) -> dict[str, Table]:
    """Give each row to one client, and each client at least one row. Rows keep their order."""
    random = np.random.default_rng([seed, 1])
    if how.kind == "column":
        owners = _by_group(table, how, clients, random)
    else:
        count = DEFAULT_CLIENTS if clients is None else clients
        _check_count(count, len(table), f"rows in {table.name}")
        if how.kind == "iid":
            owners = random.permutation(len(table)) % count
        elif how.kind == "dirichlet":
            owners = _dirichlet(table.labels, how.alpha, count, random)
        else:
            owners = _by_classes(table.labels, how.classes, count, random)
    return {f"client-{n}": table.subset(rows) for n, rows in enumerate(_rows_by_value(owners))}


def set_aside(
    table: Table, seed: int, options: DataOptions = DEFAULT_OPTIONS
) -> tuple[Table, Table]:
    """Return the rows for the clients, and the fifth that no client sees."""
    random = np.random.default_rng([seed, 0])
    test = np.zeros(len(table), np.bool_)
    rule = holdout_rule(table, options)
    if rule == "tail":
        test[len(table) - round(len(table) * TEST_SHARE) :] = True
    elif rule == "blocks":
        test[_test_blocks(table.labels, random)] = True
        for rows in _rows_by_value(table.labels):
            # No blocks hold a fair part of a class with one or two short events.
            if not TEST_SHARE / 4 <= test[rows].mean() <= 0.5:
                test[rows] = np.arange(len(rows)) >= len(rows) - round(len(rows) * TEST_SHARE)
    else:
        for rows in _rows_by_value(table.labels):
            test[random.permutation(rows)[: round(len(rows) * TEST_SHARE)]] = True
    if not test.any():
        raise InputError(
            f"{table.name} has {plural(len(table), 'row')} in {len(table.class_counts)} classes, "
            "too few to set a fifth aside for testing"
        )
    return table.subset(~test), table.subset(test)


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
    table: Table, how: PartitionRule, clients: int | None, random: Generator
) -> Positions:
    """A client for each value; fewer clients each take several whole values."""
    if table.groups is None:
        raise InputError(f"no column {how.column!r} in {table.name}")
    values, groups = np.unique(table.groups[table.positions], return_inverse=True)
    count = len(values) if clients is None else clients
    _check_count(count, len(values), f"values of {how.column!r}")
    if count == len(values):
        order = sorted(range(count), key=lambda index: natural_order(str(values[index])))
        return np.argsort(order)[groups]
    return (random.permutation(len(values)) % count)[groups]
