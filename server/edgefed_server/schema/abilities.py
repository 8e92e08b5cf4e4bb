"""What a model asks of an agent beyond release 0.1.0. docs/formats.md has the table."""

from collections.abc import Collection

from edgefed_common.data import Survey
from edgefed_common.data.survey import flaw
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from edgefed_common.task_names import TaskName
from edgefed_common.wording import listed, quoted
from edgefed_server.schema.markers import possible_marker


def needs_of(schema: Schema) -> tuple[str, ...]:
    """The abilities that feeding this model any row at all takes."""
    needs = {"categories": schema.categories, "markers": schema.markers}
    own = needs_for(schema.task, bool(schema.front_end))
    return (*(ability for ability, needed in needs.items() if needed), *own)


def needs_for(task: TaskName, windows: bool) -> tuple[str, ...]:
    """Those that even a survey takes."""
    return (*[task] * (task != "classification"), *["windows"] * windows)


def too_old(survey: Survey, lacking: Collection[str], schema: Schema) -> str | None:
    """Why an agent that lacks these needs would feed the model its own rows wrongly."""
    if "categories" in lacking:
        what = f"the categories of {quoted(schema.categorical)}"
    elif others := sorted(set(lacking) - {"markers"}):
        what = f"this training session ({listed(others)})"
    elif lacking and (marker := _marker_in(survey, schema)):
        what = f'markers for "no reading", and may have {marker}'
    else:
        return None
    return f"has an agent too old for {what}; upgrade it"


def _marker_in(survey: Survey, schema: Schema) -> str | None:
    """A survey that does not fit has another reason to be left out."""
    try:
        return None if flaw(survey) else possible_marker(survey, schema)
    except InputError:
        return None
