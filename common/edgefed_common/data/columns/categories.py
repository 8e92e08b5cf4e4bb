"""From the cells of a column that --categorical names to the numbers of its categories."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.cells import NO_LABEL, TORN
from edgefed_common.data.inputs import category_key
from edgefed_common.data.limits import MAX_CATEGORIES, MAX_NAME_CHARACTERS
from edgefed_common.data.names import class_name, tidy, usual_spellings
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.data.reading import ReadSpec
from edgefed_common.errors import InputError


class CategoryIndex:
    """Numbers a column's categories as they appear, unless it is given those of a model."""

    def __init__(self, column: str, file: str, known: tuple[str, ...] = ()) -> None:
        self.column, self._file, self._known = column, file, known
        self._numbers = {category_key(name): number for number, name in enumerate(known)}
        self._spellings: Counter[str] = Counter()

    def numbers(
        self, cells: Sequence[str], lines: Sequence[int], notes: Notes
    ) -> NDArray[np.float64]:
        """Each cell's category, or NaN."""
        first_lines = dict(zip(reversed(cells), reversed(lines), strict=True))
        found = {}
        for cell, count in Counter(cells).items():
            name, key = class_name(tidy(cell)), category_key(cell)
            found[cell] = np.nan
            if key in NO_LABEL:
                notes.count(Blemish.MISSING, first_lines[cell], self.column, count=count)
            elif key in self._numbers or self._admits(cell, name, key):
                found[cell] = self._numbers[key]
                self._spellings[name] += count
            else:
                notes.count(Blemish.NO_CATEGORY, first_lines[cell], self.column, name, count)
        return np.fromiter(map(found.__getitem__, cells), np.float64, len(cells))

    def _admits(self, cell: str, name: str, key: str) -> bool:
        if self._known or TORN in cell or len(name) > MAX_NAME_CHARACTERS:
            return False
        if len(self._numbers) == MAX_CATEGORIES:
            raise InputError(
                f"column {self.column!r} of {self._file} has more than {MAX_CATEGORIES} "
                "categories, which is the limit; an id or a measurement is not for --categorical"
            )
        self._numbers[key] = len(self._numbers)
        return True

    def names(self) -> tuple[str, ...]:
        usual = {category_key(name): name for name in usual_spellings(self._spellings).values()}
        return self._known or tuple(usual[key] for key in self._numbers)


def category_indexes(
    features: Sequence[str], places: Iterable[int], spec: ReadSpec
) -> dict[int, CategoryIndex]:
    """One for each of these places. A model's categorical features are in their order."""
    known = (names for names in spec.schema.categories if names) if spec.schema else repeat(())
    pairs = zip(places, known, strict=False)
    return {place: CategoryIndex(features[place], spec.name, names) for place, names in pairs}
