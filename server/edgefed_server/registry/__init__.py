"""The published versions of each model, on disk. docs/publishing.md gives the rules."""
