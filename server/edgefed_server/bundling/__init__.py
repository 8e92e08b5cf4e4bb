"""Making a bundle of an int8 model, if the firmware can run it."""

from edgefed_server.bundling.build import build_bundle, build_bundles
from edgefed_server.bundling.forecast import forecast
from edgefed_server.bundling.limits import NoBundleError

__all__ = ["NoBundleError", "build_bundle", "build_bundles", "forecast"]
