"""The front end that a fleet shares: its windows, its kind of features and its sample rate."""

from collections.abc import Mapping
from statistics import median_low

from edgefed_common.data import Survey
from edgefed_common.errors import InputError
from edgefed_common.front_end import mel
from edgefed_common.front_end.spec import FrontEnd, rate_text, same_rate
from edgefed_common.settings import Settings

NEEDS_A_WINDOW = "sound, which needs --window, such as a second's samples"


def agree_front_end(settings: Settings, surveys: Mapping[str, Survey]) -> FrontEnd | None:
    """It has no scaling of its features yet."""
    if not (windowing := settings.windowing):
        return None
    detecting = settings.task == "anomaly"
    sound = 2 * sum(survey.sound for survey in surveys.values()) > len(surveys)
    features = settings.features or ("mel" if sound and not detecting else "summary")
    rate = _usual_rate([survey for survey in surveys.values() if survey.sound == sound], sound)
    if features == "mel":
        _check_mel(windowing.window, rate)
    smooth = 1 if detecting else settings.smooth or 1  # A detector smooths its inputs.
    return FrontEnd(windowing.window, windowing.stride, features, rate, sound, smooth)


def other_stream(survey: Survey, front_end: FrontEnd | None) -> str | None:
    """Why a device's samples are not of the model's kind."""
    if not front_end:
        return f"has {NEEDS_A_WINDOW}" if survey.sound else None
    if not same_rate(survey.sample_rate, front_end.sample_rate, front_end.sound):
        return (
            f"samples at {rate_text(survey.sample_rate)}, and the model takes "
            f"{rate_text(front_end.sample_rate)}"
        )
    return None


def unknown_rates(surveys: Mapping[str, Survey], front_end: FrontEnd | None) -> list[str]:
    """The devices that could be at another rate, for all that anyone can tell."""
    known = front_end and front_end.sample_rate
    return [name for name, survey in surveys.items() if known and not survey.sample_rate]


def _usual_rate(surveys: list[Survey], sound: bool) -> float:
    """That which the most devices share. Between as many, their rows decide."""
    timed = [survey for survey in surveys if 0 < survey.sample_rate < 1e12]
    if not timed:
        return 0.0
    groups = (
        [survey for survey in timed if same_rate(survey.sample_rate, rate, sound)]
        for rate in sorted({survey.sample_rate for survey in timed})
    )
    most = max(groups, key=lambda group: (len(group), sum(survey.rows for survey in group)))
    rate = median_low(survey.sample_rate for survey in most)
    return float(round(rate) if rate >= 1000 else f"{rate:.3g}")


def _check_mel(window: int, rate: float) -> None:
    if not rate:
        raise InputError("--features mel needs the sample rate; give the data --sample-rate HZ")
    if rate < mel.LEAST_RATE_HZ:
        raise InputError(
            f"--features mel is for {rate_text(mel.LEAST_RATE_HZ)} or more, and the data has "
            f"{rate_text(rate)}; use --features summary"
        )
    if window < mel.frame_size(rate):
        raise InputError(
            f"--window {window} is shorter than one mel frame, of {mel.frame_size(rate)} samples "
            f"at {rate_text(rate)}; a second is --window {rate:.0f}"
        )
