"""Before the first round: survey the devices, fix the schema, compile the plan."""

import dataclasses
import functools
import secrets
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from edgefed_common.data import DataOptions, Survey, Table, hold_out
from edgefed_common.data.names import fold
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.settings import AUTO_MODEL, LEAST_SUMMED, Settings
from edgefed_common.wording import listed
from edgefed_server.bundling import forecast
from edgefed_server.events import Notice
from edgefed_server.lineage import Lineage, lineage_of
from edgefed_server.records import DataUsed
from edgefed_server.schema import Circumstances, agree_schema, agree_with_model, needs_of
from edgefed_server.schema.front_end import agree_front_end
from edgefed_server.schema.purpose import (
    continued_schema,
    continued_settings,
    detector_for,
    with_model,
)
from edgefed_server.scores import capped
from edgefed_server.training import sampling
from edgefed_server.training.aggregation import aggregator_for
from edgefed_server.training.aggregation.strategies import (
    STRATEGIES,
    check_strategy,
    unread_settings,
)
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.host import Host
from edgefed_server.training.inputs import with_detector, with_feature_scaling
from edgefed_server.training.roster import Roster, unfit
from edgefed_server.training.server_rows import ServerRows, read_server_file
from edgefed_server.training.state import Setup
from edgefed_server.training.summed import cohort_type, pool_for

_TOO_FEW_TO_SUM = f"--secure-aggregation needs {LEAST_SUMMED} devices or more"


def check_settings(settings: Settings, *, seeded: bool = False) -> None:
    """All that can be refused without looking at a device."""
    check_strategy(settings)
    settings = settled(settings)
    if settings.task == "anomaly" and lineage_of(settings.model):
        settings = replace(settings, model=AUTO_MODEL)
    for flag in ("stride", "features", *["smooth"] * (settings.task != "anomaly")):
        if getattr(settings, flag) and not settings.window:
            raise InputError(f"--{flag} is about windows; give --window N too")
    aggregator_for(settings).check(settings, seeded)
    if 0 < len(set(settings.devices)) < settings.least_devices:
        raise InputError(f"{_TOO_FEW_TO_SUM}, and --devices names {len(set(settings.devices))}")
    if not seeded and (settings.time_budget_s or 0) >= settings.round_timeout_s:
        raise InputError(
            f"a time budget of {settings.time_budget_s:g} s leaves a device no time to answer "
            f"within the deadline of {settings.round_timeout_s:g} s; raise --round-timeout"
        )
    for path in (settings.test_data, settings.public_data):
        if path is not None and not Path(path).exists():
            raise InputError(f"there is no file {path}")


def settled(settings: Settings) -> Settings:
    """With all that the run which its model continues has fixed."""
    lineage = lineage_of(settings.model)
    return continued_settings(settings, lineage.schema) if lineage else settings


def prepare(host: Host, settings: Settings, options: DataOptions) -> Cohort:
    check_settings(settings, seeded=host.seeded)
    settings = settled(settings)
    task = settings.task
    started, session = datetime.now(UTC).isoformat(timespec="seconds"), secrets.token_hex(8)

    @functools.lru_cache(maxsize=1)
    def read_test(options: DataOptions) -> Table | None:
        return read_server_file(settings.test_data, options, task) if settings.test_data else None

    read_test(options)  # A file that cannot be read is refused before any device is waited for.
    public = read_server_file(settings.public_data, options, task) if settings.public_data else None

    roster = Roster(host, settings, session)
    aggregator = aggregator_for(settings)
    lineage, pool = _lineage(roster), pool_for(roster)
    if not host.fixed_members and 0 < (joined := len(host.enrolled())) < settings.least_devices:
        host.tell(Notice(f"{_TOO_FEW_TO_SUM}, and the fleet has {joined}; invite more"))
    if not roster.wait_for_start():
        raise _too_few(host, settings, roster)
    surveys, circumstances = _evidence(roster, public, lambda s: read_test(_suiting(options, s)))
    ratio = settings.max_weight_ratio
    fixed = continued_schema(settings, lineage.schema) if lineage else None
    front_end = fixed.front_end if fixed else agree_front_end(settings, surveys)
    _warn_of_idle_settings(roster)
    roster.settings = settings = with_model(settings, front_end)
    circumstances = dataclasses.replace(
        circumstances,
        pool=None if public else pool,
        task=task,
        front_end=front_end,
        detector=detector_for(settings),
    )
    if fixed or task == "anomaly":
        agreement = agree_schema(surveys, fixed, ratio, circumstances=circumstances)
    else:
        demands_on = functools.partial(host.toolchain.demands, settings)
        agreement = agree_with_model(surveys, ratio, demands_on, circumstances)
    schema = agreement.schema
    roster.leave_out(agreement.left_out)
    if settings.test_data:
        options = _suiting(options, schema)
    test = read_test(options)
    for text, level in agreement.notices.items():
        roster.note(text, level)
    describe = (pool or roster).statistics
    schema = with_feature_scaling(schema, roster, describe, public)
    schema = with_detector(schema, roster, describe)
    if test is not None and not ServerRows(test, options).count(schema):
        lack = "none of the classes that the devices have" if schema.classes else "no row to score"
        raise InputError(f"{test.name} has {lack}{', or no whole window' * bool(front_end)}")

    extend = lineage is not None and task != "anomaly"
    compiled = host.toolchain.compile(settings, schema, extend)
    plan = Plan.from_bytes(compiled.plan)
    if (settings.prune or settings.clusters) and not plan.layout.kernels():
        raise InputError("the model has no trainable kernel to prune or cluster")
    needs = needs_of(schema)
    unfitting = {
        name: unfit(member, schema, plan, needs) for name, member in roster.members.items()
    }
    roster.leave_out({name: why for name, why in unfitting.items() if why})
    if not roster.members:
        raise InputError(f"no device can train this model {_reasons(roster)}")
    if len(roster.members) < settings.least_devices and host.fixed_members:
        raise _too_few(host, settings, roster)
    if settings.quorum and settings.quorum > len(roster.members) and host.fixed_members:
        raise InputError(f"a quorum of {settings.quorum} is more than the clients; lower it")
    guarantee = aggregator.guarantee(roster, lineage)
    _warn_if_outvoting_is_idle(roster)
    fits, text = forecast(host.toolchain, compiled, schema)
    if fits:
        host.tell(Notice(text))
    else:
        roster.note(text, "warning")

    counted = {
        name: survey for name, survey in agreement.surveys.items() if name not in roster.left_out
    }
    setup = Setup(
        session=session,
        started=started,
        settings=settings,
        options=options,
        schema=schema,
        compiled=compiled,
        data=host.data or _fleet_data(settings, counted, roster),
        class_weights=_class_weights(settings, schema, counted),
        guarantee=guarantee,
        continues=lineage is not None,
        averages_statistics=_averages_statistics(roster, plan),
        needs=needs,
        usual_rows=pool.usual_rows if pool else 0.0,
    )
    cohort = cohort_type(settings)(host, setup, roster)
    for name, member in sorted(cohort.members.items()):
        cohort.warn_of(name, member, had_a_say=public is None)
    return cohort


def _suiting(options: DataOptions, schema: Schema) -> DataOptions:
    """Unless the server was told which columns are categorical, they are the fleet's."""
    return replace(options, categorical=options.categorical or schema.categorical)


def _evidence(
    roster: Roster, public: Table | None, test_for: Callable[[Schema], Table | None]
) -> tuple[dict[str, Survey], Circumstances]:
    """The surveys that the schema is made from. Public data takes the place of the devices'."""
    lacking = {name: member.lacking() for name, member in roster.members.items()}
    old = sorted(name for name in lacking if "markers" in lacking[name])

    def survey(table: Table, with_markers: bool) -> Survey:
        if table.markers and not with_markers:
            table = dataclasses.replace(table, markers=())
            roster.note(
                f'{table.name} adds no markers for "no reading" to the model, since that could '
                f"leave out {listed(old)}, whose agents are too old for them; upgrade those",
                "warning",
            )
        whole = hold_out(table, DataOptions(holdout_share=0.0))
        return whole.windowed(roster.settings.windowing).survey()

    surveys = {name: member.survey for name, member in roster.members.items()}
    if public:
        surveys = {"the public data": survey(public, len(old) < len(lacking))}

    def witnesses(outline: Schema) -> dict[str, Survey]:
        test = test_for(outline)
        return {"the test data": survey(test, not old)} if test and test.markers else {}

    return surveys, Circumstances(lacking, witnesses)


def _lineage(roster: Roster) -> Lineage | None:
    path = Path(roster.settings.model)
    if lineage := lineage_of(roster.settings.model):
        roster.note(f"{path.name} continues a run, and keeps its features, scaling and classes")
    elif path.expanduser().is_file():
        roster.note(f"{path.name} is not from a run, so its features and classes are this data's")
    return lineage


def _warn_of_idle_settings(roster: Roster) -> None:
    settings = roster.settings
    kind = "anomaly" if settings.task == "anomaly" else settings.aggregator
    causes = {
        f"{settings.strategy} does not read": unread_settings(settings),
        f"{kind} training does not read": settings.changed(aggregator_for(settings).unread),
        "only --task anomaly reads": settings.changed(
            () if settings.task == "anomaly" else ("false_alarms", "drifting")
        ),
        "only classification reads": settings.changed(
            () if settings.task == "classification" else ("class_weights",)
        ),
        "without --prune, nothing reads": settings.changed(
            () if settings.prune else ("prune_schedule", "prune_end")
        ),
        "without --clusters, nothing reads": settings.changed(
            () if settings.clusters else ("cluster_start",)
        ),
    }
    for cause, names in causes.items():
        if names:
            roster.note(f"{cause} {listed(names)}, which is ignored", "warning")


def _warn_if_outvoting_is_idle(roster: Roster) -> None:
    settings = roster.settings
    sampled = sampling.sample_size(settings, len(roster.members))
    if STRATEGIES[settings.strategy].robust and sampled < 3:
        text = f"{settings.strategy} needs three updates a round to outvote one, and has {sampled}"
        roster.note(text, "warning")


def _averages_statistics(roster: Roster, plan: Plan) -> bool:
    """Whether batch normalisation must make do with the averages that trail the training."""
    if not any(plan.layout.moving_statistics()):
        return False
    old = [name for name, m in sorted(roster.members.items()) if "measure" not in m.abilities]
    if roster.settings.public_data:
        lack = "the server cannot run this model on the public data" if plan.unsupported else ""
    else:
        lack = "every agent is too old; upgrade them" if len(old) == len(roster.members) else ""
        if old:
            roster.note(f"{listed(old)}: too old to measure batch normalisation; upgrade the agent")
    if lack:
        roster.note(f"batch normalisation's statistics will trail the weights: {lack}", "warning")
    return bool(lack)


def _class_weights(
    settings: Settings, schema: Schema, surveys: dict[str, Survey]
) -> tuple[float, ...] | None:
    """scikit-learn's "balanced": every class weighs the same, and the mean row weighs 1."""
    if settings.class_weights == "none" or not schema.classes:
        return None
    rows = capped({n: s.training_rows for n, s in surveys.items()}, settings.max_weight_ratio)
    counts: dict[str, float] = dict.fromkeys(map(fold, schema.classes), 0.0)
    for name, survey in sorted(surveys.items()):
        for label, count in survey.class_counts.items():
            if fold(label) in counts:
                counts[fold(label)] += count * rows[name] / survey.training_rows
    share = sum(counts.values()) / sum(count > 0 for count in counts.values())
    return tuple(share / count if count else 1.0 for count in counts.values())


def _fleet_data(settings: Settings, surveys: dict[str, Survey], roster: Roster) -> DataUsed:
    rows = sum(survey.rows for survey in surveys.values())
    name = settings.dataset or "the devices' own data"
    return DataUsed(name, None if settings.public_data else rows, len(roster.members))


def _too_few(host: Host, settings: Settings, roster: Roster) -> EdgefedError:
    if host.stop.is_set():
        return EdgefedError("stopped before training began")
    if roster.left_out and not roster.members:
        return InputError(f"no device has data to train on {_reasons(roster)}")
    needed = settings.devices_needed
    to_sum = settings.secure_aggregation and needed == LEAST_SUMMED
    if host.fixed_members:
        need = _TOO_FEW_TO_SUM if to_sum else f"{needed} clients are needed"
        return InputError(f"{need}, and there are {len(roster.members)}")
    absent = sorted({*(settings.devices or host.enrolled().values())} - {*roster.online()})
    away = f"; absent: {listed(absent)}" if absent else ""
    return EdgefedError(
        f"only {len(roster.online())} of the {needed} devices needed came within "
        f"{settings.longest_wait_s:g} s{away}. Start their agents "
        "(`edgefed-agent doctor` finds faults)"
        + (f": {_TOO_FEW_TO_SUM}" if to_sum else ", or lower --min-clients")
    )


def _reasons(roster: Roster) -> str:
    ((reason, _),) = Counter(roster.left_out.values()).most_common(1)
    return f"({listed([name for name, why in roster.left_out.items() if why == reason])}: {reason})"
