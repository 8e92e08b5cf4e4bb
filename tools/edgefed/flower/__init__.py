"""edgefed on Flower's own engines. The folder tools/flower_app/ points `flwr run` here."""

from edgefed.extras import require_extra

require_extra("flower")
