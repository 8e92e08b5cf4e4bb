"""Before the first round: survey the devices, fix the schema, compile the plan."""

import secrets
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from edgefed_common.data import DataOptions, Survey, Table, hold_out, read_table
from edgefed_common.data.names import fold
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.wording import listed
from edgefed_server.events import Notice
from edgefed_server.records import DataUsed
from edgefed_server.run_folder import KERAS, SCHEMA, RunFolder
from edgefed_server.schema import agree_schema
from edgefed_server.scores import capped
from edgefed_server.training.aggregation import aggregator_for
from edgefed_server.training.aggregation.strategies import check_strategy
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.host import Host
from edgefed_server.training.roster import Roster, unfit
from edgefed_server.training.state import Setup


def check_settings(settings: Settings, *, seeded: bool = False) -> None:
    """All that can be refused without looking at a device."""
    check_strategy(settings)
    aggregator_for(settings).check(settings, seeded)
    for path in (settings.test_data, settings.public_data):
        if path is not None and not Path(path).exists():
            raise InputError(f"there is no file {path}")


def prepare(host: Host, settings: Settings, options: DataOptions) -> Cohort:
    check_settings(settings, seeded=host.seeded)
    started, session = datetime.now(UTC).isoformat(timespec="seconds"), secrets.token_hex(8)
    test = read_server_file(settings.test_data, options) if settings.test_data else None
    surveys = _public_surveys(settings, options)

    roster = Roster(host, settings, session)
    if not roster.wait_for_start():
        raise _too_few(host, settings, roster)
    surveys = surveys or {name: member.survey for name, member in roster.members.items()}
    continued = _schema_to_continue(settings)
    agreement = agree_schema(surveys, continued, settings.max_weight_ratio)
    schema, notices = agreement.schema, agreement.notices
    roster.leave_out(agreement.left_out)
    if test is not None and not len(test.rows(schema)):
        raise InputError(f"{test.name} has none of the classes that the devices have")
    for text in notices:
        host.tell(Notice(text))

    compiled = host.toolchain.compile(settings, schema, extend=continued is not None)
    plan = Plan.from_bytes(compiled.plan)
    if (settings.prune or settings.clusters) and not plan.layout.kernels():
        raise InputError("the model has no trainable kernel to prune or cluster")
    roster.leave_out({n: why for n, m in roster.members.items() if (why := unfit(m, schema, plan))})
    if not roster.members:
        raise InputError(f"no device can train this model {_reasons(roster)}")
    if settings.quorum and settings.quorum > len(roster.members) and host.fixed_members:
        raise InputError(f"a quorum of {settings.quorum} is more than the clients; lower it")
    guarantee = aggregator_for(settings).guarantee(settings, sorted(roster.members))
    for text in guarantee.warnings() if guarantee else ():
        notices.append(text)
        host.tell(Notice(text))

    counted = {name: survey for name, survey in surveys.items() if name not in roster.left_out}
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
        notices=tuple(notices),
    )
    return Cohort(host, setup, roster)


def read_server_file(path: str, options: DataOptions) -> Table:
    """A test file or public data: all of it, whatever limits the devices' rows."""
    return read_table(path, msgspec.structs.replace(options, max_rows=None))


def _public_surveys(settings: Settings, options: DataOptions) -> dict[str, Survey]:
    if settings.public_data is None:
        return {}
    everything = msgspec.structs.replace(options, holdout_share=0.0)
    return {
        "the public data": hold_out(
            read_server_file(settings.public_data, options), everything
        ).survey()
    }


def _schema_to_continue(settings: Settings) -> Schema | None:
    """A run's model.keras expects the features and scaling in the model.json beside it."""
    model = Path(settings.model)
    if model.name == KERAS and model.with_name(SCHEMA).is_file():
        return RunFolder(model.parent).schema()
    return None


def _class_weights(
    settings: Settings, schema: Schema, surveys: dict[str, Survey]
) -> tuple[float, ...] | None:
    """scikit-learn's "balanced": every class weighs the same, and the mean row weighs 1."""
    if settings.class_weights == "none":
        return None
    rows = capped({n: s.training_rows for n, s in surveys.items()}, settings.max_weight_ratio)
    counts: dict[str, float] = dict.fromkeys(map(fold, schema.classes), 0.0)
    for name, survey in sorted(surveys.items()):
        for label, count in survey.class_counts.items():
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
    if host.fixed_members:
        return InputError(f"{needed} clients are needed, and there are {len(roster.members)}")
    absent = sorted({*(settings.devices or host.enrolled().values())} - {*roster.online()})
    away = f"; absent: {listed(absent)}" if absent else ""
    return EdgefedError(
        f"only {len(roster.online())} of the {needed} devices needed came within "
        f"{settings.longest_wait_s:g} s{away}. Start their agents "
        "(`edgefed-agent doctor` finds faults), or lower --min-clients"
    )


def _reasons(roster: Roster) -> str:
    ((reason, _),) = Counter(roster.left_out.values()).most_common(1)
    return f"({listed([name for name, why in roster.left_out.items() if why == reason])}: {reason})"
