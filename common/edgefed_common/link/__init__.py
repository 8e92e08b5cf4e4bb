"""What both ends of the fleet link agree on. docs/formats.md describes it."""
