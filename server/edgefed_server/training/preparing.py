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
from edgefed_server.privacy.rules import check_privacy, protects_statistics
from edgefed_server.records import DataUsed
from edgefed_server.run_folder import KERAS, SCHEMA, RunFolder
from edgefed_server.scores import capped
from edgefed_server.strategies import check_strategy
from edgefed_server.survey import agree_schema, misfit
from edgefed_server.training.checkpoint import Setup
from edgefed_server.training.host import Host
from edgefed_server.training.private_rounds import plan_guarantee
from edgefed_server.training.roll import Member, Roll


def check_settings(settings: Settings, *, simulated: bool) -> None:
    """All that can be refused without looking at a device."""
    check_strategy(settings)
    check_privacy(settings, simulated)
    for path in (settings.test_data, settings.public_data):
        if path is not None and not Path(path).exists():
            raise InputError(f"there is no file {path}")


def prepare(host: Host, settings: Settings, options: DataOptions) -> tuple[Setup, Roll]:
    check_settings(settings, simulated=host.simulation is not None)
    started, session = datetime.now(UTC).isoformat(timespec="seconds"), secrets.token_hex(8)
    test = read_server_file(settings.test_data, options) if settings.test_data else None
    surveys = _public_surveys(settings, options)

    roll = Roll(host, settings, session)
    if not roll.wait_for_start():
        raise _too_few(host, settings, roll)
    surveys = surveys or {name: member.survey for name, member in roll.members.items()}
    continued = _schema_to_continue(settings)
    agreement = agree_schema(surveys, continued, settings.max_weight_ratio)
    schema, notices = agreement.schema, agreement.notices
    roll.leave_out(agreement.left_out)
    if test is not None and not len(test.rows(schema)):
        raise InputError(f"{test.name} has none of the classes that the devices have")
    for text in notices:
        host.tell(Notice(text))

    compiled = host.toolchain.compile(settings, schema, extend=continued is not None)
    plan = Plan.from_bytes(compiled.plan)
    if (settings.prune or settings.clusters) and not plan.layout.kernels():
        raise InputError("the model has no trainable kernel to prune or cluster")
    admit_only_fitting(roll, schema, plan)
    if not roll.members:
        raise InputError(f"no device can train this model {_reasons(roll)}")
    if settings.quorum and settings.quorum > len(roll.members) and host.simulation:
        raise InputError(f"a quorum of {settings.quorum} is more than the clients; lower it")
    guarantee = plan_guarantee(settings, sorted(roll.members)) if settings.private else None
    for text in guarantee.warnings() if guarantee else ():
        notices.append(text)
        host.tell(Notice(text))

    counted = {name: survey for name, survey in surveys.items() if name not in roll.left_out}
    setup = Setup(
        session=session,
        started=started,
        settings=settings,
        options=options,
        schema=schema,
        compiled=compiled,
        data=host.simulation.data if host.simulation else _fleet_data(settings, counted, roll),
        class_weights=_class_weights(settings, schema, counted),
        guarantee=guarantee,
        notices=tuple(notices),
    )
    return setup, roll


def admit_only_fitting(roll: Roll, schema: Schema, plan: Plan) -> None:
    """Hold the members, and from now on every newcomer, to this schema and plan."""

    def reason(member: Member) -> str | None:
        if plan.unsupported and member.engine != "keras":
            return (
                f"cannot train {', '.join(plan.unsupported)} on LiteRT; replace that, or use "
                "the Keras engine (--engine keras)"
            )
        if (why := misfit(member.survey, schema)) or trainable_rows(member.survey, schema):
            return why
        return "has none of the model's classes"

    roll.misfit = reason
    roll.leave_out({name: why for name, member in roll.members.items() if (why := reason(member))})


def trainable_rows(survey: Survey, schema: Schema) -> int:
    """A late joiner may have classes that the model lacks, and passes over their rows."""
    known = set(map(fold, schema.classes))
    return sum(count for name, count in survey.class_counts.items() if fold(name) in known)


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


def _fleet_data(settings: Settings, surveys: dict[str, Survey], roll: Roll) -> DataUsed:
    rows = sum(survey.rows for survey in surveys.values())
    name = settings.dataset or "the devices' own data"
    return DataUsed(name, None if protects_statistics(settings) else rows, len(roll.members))


def _too_few(host: Host, settings: Settings, roll: Roll) -> EdgefedError:
    if host.stop.is_set():
        return EdgefedError("stopped before training began")
    if roll.left_out and not roll.members:
        return InputError(f"no device has data to train on {_reasons(roll)}")
    needed = settings.devices_needed
    if host.simulation:
        return InputError(f"{needed} clients are needed, and there are {len(roll.members)}")
    absent = sorted({*(settings.devices or host.enrolled().values())} - {*roll.online()})
    away = f"; absent: {listed(absent)}" if absent else ""
    return EdgefedError(
        f"only {len(roll.online())} of the {needed} devices needed came within "
        f"{settings.longest_wait_s:g} s{away}. Start their agents "
        "(`edgefed-agent doctor` finds faults), or lower --min-clients"
    )


def _reasons(roll: Roll) -> str:
    ((reason, _),) = Counter(roll.left_out.values()).most_common(1)
    return f"({listed([name for name, why in roll.left_out.items() if why == reason])}: {reason})"
