"""What both ends of the fleet link agree on. docs/protocol.md describes it."""
