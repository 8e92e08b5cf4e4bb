"""What a training session is for: its task, its windows and its model, as settings and runs say."""

from msgspec.structs import replace

from edgefed_common.errors import InputError
from edgefed_common.front_end.spec import FrontEnd
from edgefed_common.schema import Detector, Schema
from edgefed_common.settings import AUTO_MODEL, Settings

_MODELS = {"raw": "raw-cnn", "summary": "mlp", "mel": "mel-cnn"}
_SPAN = 5


def continued_settings(settings: Settings, fixed: Schema) -> Settings:
    """A model that continues a run keeps its task, window and features. Its stride may change."""
    own = fixed.front_end
    kept = {"task": fixed.task, "window": own and own.window, "features": own and own.features}
    for flag, value in kept.items():
        if getattr(settings, flag) not in (getattr(Settings(), flag), value):
            how = f"with --{flag} {value}" if value else f"without --{flag}"
            raise InputError(
                f"{settings.model} was trained {how}, and a continued model keeps that"
            )
    if own:
        kept |= {"stride": settings.stride or own.stride, "smooth": settings.smooth or own.smooth}
    if fixed.detector:
        kept["smooth"] = settings.smooth or fixed.detector.span
    given = {name: getattr(settings, name) for name in settings.changed(Settings.__struct_fields__)}
    return replace(replace(settings, **kept).usual, **given | kept)


def continued_schema(settings: Settings, fixed: Schema) -> Schema:
    """A detector is made anew from today's rows."""
    if own := fixed.front_end:
        smooth = 1 if fixed.detector else settings.smooth
        fixed = replace(fixed, front_end=replace(own, stride=settings.stride, smooth=smooth))
    return replace(fixed, detector=detector_for(settings))


def detector_for(settings: Settings) -> Detector | None:
    """Without the figures that the fleet gives it. A window is smooth already."""
    if settings.task != "anomaly":
        return None
    span = settings.smooth or (1 if settings.window else _SPAN)
    return Detector(settings.false_alarms, span, own_drift=settings.drifting is None)


def with_model(settings: Settings, front_end: FrontEnd | None) -> Settings:
    """With the choices that depended on the devices' data."""
    if front_end:
        settings = replace(settings, features=front_end.features, stride=front_end.stride)
    settings = replace(settings, optimizer=settings.chosen_optimizer)
    if settings.task == "anomaly":
        return replace(settings, model="linear")
    if settings.model != AUTO_MODEL:
        return settings
    usual = "mlp" if settings.task == "regression" else Settings().model
    return replace(settings, model=_MODELS[front_end.features] if front_end else usual)
