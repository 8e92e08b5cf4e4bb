"""The schema for a user's model, which may have room for constant columns, or scale its input."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgefed_common.data import Survey
from edgefed_common.data.table import fit_columns
from edgefed_common.schema import Schema
from edgefed_common.toolchain import Demands, RowShapeError
from edgefed_common.wording import quoted
from edgefed_server.events import Notices
from edgefed_server.schema.agreement import USUAL, Agreement, Circumstances, agree_schema

_NEAR = 3.0
_FOREIGN = 10.0
_LEAST_SPREAD = 0.01
_KEPT = "the model scales its input itself, and keeps that as a layer after the fleet's scaling"


def agree_with_model(
    surveys: Mapping[str, Survey],
    max_weight_ratio: float,
    demands_on: Callable[[Schema], Demands | None],
    circumstances: Circumstances = USUAL,
) -> Agreement:
    """`agree_schema`, for a model that continues no run."""
    agree = partial(agree_schema, surveys, None, max_weight_ratio, circumstances=circumstances)
    agreement, demands = agree(), None
    if agreement.constant:
        whole = agree(keep_constant=True)
        with suppress(RowShapeError):
            if demands := demands_on(whole.schema):
                agreement = whole
    if not (demands := demands or _demands(demands_on, agreement.schema)):
        return agreement
    notices = dict(agreement.notices)
    notices |= dict.fromkeys(demands.notices, "warning")
    schema = agreement.schema
    if demands.scale and schema.model_scaling == schema.input_scaling:
        gaps = _has_gaps([*agreement.surveys.values()], schema)
        schema = _with_own_scaling(agreement, demands, gaps, notices)
    elif demands.scales:
        notices[_KEPT] = "note"
    return replace(agreement, schema=schema, notices=notices)


def _demands(demands_on: Callable[[Schema], Demands | None], schema: Schema) -> Demands | None:
    try:
        return demands_on(schema)
    except RowShapeError as error:
        if not schema.categories:
            raise
        each = f"each category of {quoted(schema.categorical)} is an input"
        raise RowShapeError(f"{error} ({each})") from None


def _has_gaps(surveys: list[Survey], schema: Schema) -> NDArray[np.bool_]:
    present = [np.take(s.present, fit_columns(s.features, s.shape, schema)) for s in surveys]
    return np.asarray(np.min(present, axis=0) < 1)


def _with_own_scaling(
    agreement: Agreement, demands: Demands, gaps: NDArray[np.bool_], notices: Notices
) -> Schema:
    """The model's scaling replaces the fleet's only if it can do the schema's other work too.

    A missing cell counts as the schema's mean, and its scale says which values are wild.
    """
    schema, sources = agreement.schema, agreement.schema.sources
    inputs, (mean, scale) = np.take(schema.features, sources), np.array(schema.input_scaling)
    varies = ~np.isin(inputs, agreement.constant)
    offset, deviation = mean - demands.mean, scale * varies
    shift, spread = offset / demands.scale, deviation / demands.scale
    reach = np.maximum(np.abs(shift), spread)
    odd_mean = varies & (np.abs(offset) > _NEAR * deviation)

    def names(chosen: NDArray[np.bool_]) -> str:
        return quoted(list(dict.fromkeys(inputs[chosen].tolist())))

    if reach[worst := reach.argmax()] > _FOREIGN:
        notices[
            f"the model's own scaling does not suit {names(reach > _FOREIGN)}: it leaves "
            f"{str(inputs[worst])!r} at {shift[worst]:.3g} ± {spread[worst]:.3g}; if it "
            "was made for other data, remove its first Normalization or Rescaling"
        ] = "warning"
    unsuited = (reach > _NEAR) | (varies & (spread < _LEAST_SPREAD)) | (odd_mean & gaps[sources])
    if schema.categories or unsuited.any():
        notices[_KEPT] = "note"
        # Keras divides a constant column by 1e-7, a factor that no int8 layer could hold.
        scale = np.where(varies, scale, demands.scale)[np.unique(sources, return_index=True)[1]]
        return msgspec.structs.replace(schema, scale=tuple(scale.tolist()))
    notices["the model scales its input itself, so that becomes the run's mean and scale"] = "note"
    if odd_mean.any():
        notices[
            f"a missing cell in {names(odd_mean)} will count as the model's own mean, which is far "
            "from the data's"
        ] = "note"
    return msgspec.structs.replace(schema, mean=demands.mean, scale=demands.scale)
