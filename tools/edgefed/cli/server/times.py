"""Lengths of time, as flags take them and listings show them."""

import re

import click

_UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = r"d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_PART = rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?) ?({_UNIT}) ?"


class Duration(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.2.
    """Seconds, from text such as 24h, 90m or 1d12h."""

    name = "duration"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = value.strip().lower()
        if not re.fullmatch(f"(?:{_PART})+", text):
            self.fail(f"{value!r} needs a number and a unit, as in 30s, 15m, 24h or 7d", param, ctx)
        seconds = sum(float(number) * _UNITS_S[unit[0]] for number, unit in re.findall(_PART, text))
        if not 1 <= seconds <= 366 * _UNITS_S["d"]:
            self.fail(f"{value!r} is not between 1s and 366d", param, ctx)
        return seconds


def span(seconds: float) -> str:
    """The two largest units: 1d 12h, 5m 3s."""
    parts: list[str] = []
    left = round(max(seconds, 0))
    for unit, size in _UNITS_S.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"
