"""Under secure aggregation, the survey and the cohort that have only the fleet's sums.

A sum takes the place of one device's reply, so what follows works as for a fleet of one.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from edgefed_common import input_statistics, messages
from edgefed_common.data import Survey
from edgefed_common.data.inputs import category_key
from edgefed_common.data.limits import MAX_ROWS
from edgefed_common.data.names import usual_spellings
from edgefed_common.data.survey import MAX_WARNING_CHARACTERS, MAX_WARNINGS
from edgefed_common.data.table import fit_columns
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.layout import Floats, Mask
from edgefed_common.packing import training_mask
from edgefed_common.schema import Schema
from edgefed_common.secure import summands
from edgefed_common.settings import LEAST_SUMMED, Settings
from edgefed_common.tasks import Tally, task_of
from edgefed_common.toolchain import Ranges
from edgefed_common.wording import by_reason, listed, printable
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.roster import Roster
from edgefed_server.training.screening import Scored, Update
from edgefed_server.training.secure_sum import Ask, Summed, secure_sum
from edgefed_server.training.transport import Answers, ask_each

_FREE = messages.Usage(0, 0, 0)


def cohort_type(settings: Settings) -> type[Cohort]:
    return SummedCohort if settings.secure_aggregation else Cohort


def pool_for(roster: Roster) -> "SummedSurvey | None":
    """What gives the fleet's statistics, if the devices' surveys do not."""
    if not roster.settings.secure_aggregation:
        return None
    if not roster.host.grid.nodes_remember:
        raise InputError(
            "--secure-aggregation needs devices that keep their keys in memory from one message to "
            "the next, which Flower's SuperNodes and Ray do not; use the fleet link, or the "
            "in-process simulation"
        )
    return SummedSurvey(roster)


class SummedSurvey:
    """Fits `Pool`."""

    def __init__(self, roster: Roster) -> None:
        self.usual_rows = 0.0
        self._roster = roster
        self._made: dict[Schema, tuple[Survey, dict[str, str]]] = {}

    def __call__(
        self, outlines: Mapping[str, Survey], schema: Schema
    ) -> tuple[Survey, dict[str, str]]:
        schema = _with_all_names(schema, outlines)
        if schema not in self._made:  # A user's model can have the schema agreed twice.
            sizes = self._sum([*outlines], summands.Sizes(schema))
            self.usual_rows = sizes.total.rows
            most_rows = self._roster.settings.max_weight_ratio * self.usual_rows
            summand = summands.Statistics(schema, sizes.total, most_rows)
            statistics = self._sum([*sizes.answers.good], summand)
            self._made[schema] = statistics.total, sizes.answers.failed | statistics.answers.failed
        return self._made[schema]

    def statistics(
        self, kind: input_statistics.Kind, schema: Schema, names: Collection[str]
    ) -> tuple[Floats | None, Answers[messages.Usage]]:
        return _statistics(self._roster, kind, schema, names, self.usual_rows)

    def _sum(self, names: Sequence[str], summand: summands.Summand) -> Summed:
        roster = self._roster
        ask = _asker(roster, (), roster.settings.longest_wait_s)
        summed = secure_sum(ask, names, messages.SurveyRequest(**roster.header), summand)
        if summed.total is None:
            reasons = by_reason(summed.answers.failed | roster.left_out)[:3]
            raise EdgefedError(
                f"secure aggregation needs the statistics of {LEAST_SUMMED} devices or more, and "
                f"could not sum them ({'; '.join(reasons)})"
            )
        holders = defaultdict(list)
        for name, cautions in sorted(summed.cautions.items()):
            for text in cautions[:MAX_WARNINGS]:
                holders[printable(text, MAX_WARNING_CHARACTERS)].append(name)
        for text, own in holders.items():
            roster.note(f"{listed(own)}{':' * (len(own) > 1)} {text}", "warning")
        return summed


class SummedCohort(Cohort):
    _panel: frozenset[str] = frozenset()
    """The devices in the latest sum of scores."""

    @property
    def _most_rows(self) -> float:
        """With public data there was no survey, and no score decides anything."""
        return self.settings.max_weight_ratio * self.setup.usual_rows or MAX_ROWS

    def survey_request(self) -> messages.Request:
        return messages.OutlineRequest(**self.header, fit=self.setup.schema)

    def statistics(
        self, kind: input_statistics.Kind, schema: Schema, names: Collection[str]
    ) -> tuple[Floats | None, Answers[messages.Usage]]:
        return _statistics(self, kind, schema, names, self.setup.usual_rows)

    def train_together(
        self,
        names: Sequence[str],
        request: messages.TrainRequest,
        model: Floats,
        moves: Mask,
        clip_norm: float | None,
        quorum: int,
    ) -> Summed:
        """Its total has the change of every weight, of which only `moves` are asked for."""
        settings, sent = self.settings, np.ones_like(moves)
        if request.masked:
            sent = training_mask(model, self.plan.layout)
        uniform = settings.private or settings.weighting == "uniform"
        summand = summands.Updates(
            size=int((sent & moves).sum()),
            chosen=b"" if moves.all() else np.packbits(moves[sent]).tobytes(),
            usual_rows=0 if uniform else self.setup.usual_rows,
            most_weight=settings.max_weight_ratio,
            clip_norm=clip_norm,
        )
        request = msgspec.structs.replace(request, encoding="float32")
        summed = self._sum(names, request, summand, quorum)
        if summed.total:
            change = np.zeros_like(model)
            change[sent & moves] = summed.total.change
            summed.total = replace(summed.total, change=change)
        return summed

    def _measure(
        self, names: Sequence[str], request: messages.Request, channels: int
    ) -> Answers[Floats]:
        summed = self._sum(names, request, summands.Moments(channels, self._most_rows))
        return _answers(summed, {} if summed.total is None else {summed.label: summed.total})

    def _calibrate(
        self, names: Sequence[str], request: messages.Request, like: Ranges
    ) -> Answers[Ranges]:
        summed = self._sum(names, request, summands.Reaches(tuple(like)))
        ranks = enumerate(reversed(summed.total or []), 1)
        return _answers(summed, {f"the device in place {n}": ranges for n, ranges in ranks})

    def _scores(
        self, names: Sequence[str], request: messages.Request, schema: Schema
    ) -> Answers[Scored]:
        task = task_of(schema)
        truths, answers = map(len, task.kinds)
        summand = summands.Scores((truths, answers), tuple(task.sum_bounds), self._most_rows)
        summed = self._sum(names, request, summand, 0, msgspec.msgpack.encode(schema))
        if summed.total is None:
            return _answers(summed, {})
        self._watch_panel(frozenset(summed.answers.good))
        scores: Answers[Scored] = summed.answers.screened(lambda _, usage: Scored(Tally(), usage))
        try:
            return replace(scores, summed={summed.label: Scored(task.checked(summed.total), _FREE)})
        except ValueError as error:
            self.note(f"a sum of scores was spoiled: {error}", "objection")
            return _answers(summed, {})

    def _watch_panel(self, panel: frozenset[str]) -> None:
        changed, self._panel = sorted(panel ^ self._panel), panel
        if 0 < len(changed) < LEAST_SUMMED:
            self.note(
                f"scores were summed both with and without {listed(changed)}, and the difference "
                "shows roughly what they scored, and how many held-out rows of each class they have"
            )

    def _sum(
        self,
        names: Sequence[str],
        request: messages.Request,
        summand: summands.Summand,
        quorum: int = 0,
        *more: bytes,
    ) -> Summed:
        ask = _asker(self, [*dict.fromkeys([*self._attachments, *more])], self._timeout_s())
        summed = secure_sum(ask, names, request, summand, quorum)
        if summed.spoiled:
            self.note(f"a sum was not used: {summed.spoiled}", "warning")
        return summed


def updates_of(summed: Summed) -> Answers[Update]:
    """Each device's entry has only what the round cost it."""
    nothing = np.zeros(0, np.float32)
    updates = summed.answers.screened(lambda _, usage: Update(nothing, 0, 0.0, 0.0, usage))
    if (total := summed.total) is None:
        return replace(updates, summed={})
    update = Update(total.change, total.rows, total.loss, 0.0, _FREE)
    return replace(updates, summed={summed.label: update})


def _statistics(
    roster: Roster,
    kind: input_statistics.Kind,
    schema: Schema,
    names: Collection[str],
    usual_rows: float,
) -> tuple[Floats | None, Answers[messages.Usage]]:
    attachment, settings = msgspec.msgpack.encode(schema), roster.settings
    request = messages.StatisticsRequest(
        **roster.header, schema=messages.digest(attachment), kind=kind
    )
    shape, bound = input_statistics.shape_of(kind, schema), input_statistics.BOUNDS[kind]
    summand = summands.Means(shape, bound, settings.max_weight_ratio * usual_rows)
    ask = _asker(roster, [attachment], settings.longest_wait_s)
    summed = secure_sum(ask, names, request, summand)
    return summed.total, summed.answers


def _answers(summed: Summed, figures: dict[str, Any]) -> Answers[Any]:
    answers: Answers[Any] = summed.answers
    return replace(answers, good={}, summed=figures)


def _asker(roster: Roster, attachments: Sequence[bytes], timeout_s: float) -> Ask:
    def ask(requests: Mapping[str, messages.Request]) -> Answers[messages.StepReply]:
        asked = {
            name: (member.node_id, request)
            for name, request in requests.items()
            if (member := roster.members.get(name))
        }
        return ask_each(roster.host, asked, messages.StepReply, attachments, timeout_s)

    return ask


def _with_all_names(schema: Schema, outlines: Mapping[str, Survey]) -> Schema:
    """With a place for every class and category that any device has, each spelt one way."""
    surveys = [survey for _, survey in sorted(outlines.items())]
    classes = usual_spellings(Counter(name for s in surveys for name in s.class_counts))
    categories: list[dict[str, str]] = [{} for _ in schema.categories]
    for survey in surveys:
        columns = fit_columns(survey.features, survey.shape, schema)
        for found, column in zip(categories, columns, strict=False):
            for name in survey.categories.get(survey.features[column], ()):
                found.setdefault(category_key(name), name)
    return msgspec.structs.replace(
        schema,
        classes=tuple(classes.values()),
        categories=tuple(tuple(found.values()) for found in categories),
        shares=tuple((0.0,) * len(found) for found in categories),
    )
