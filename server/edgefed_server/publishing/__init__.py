"""From an exported model to the devices that run it. docs/publishing.md gives the rules."""
