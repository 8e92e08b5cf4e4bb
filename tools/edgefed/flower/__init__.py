"""edgefed on Flower's own engines. The folder tools/flower_app/ points `flwr run` here."""
