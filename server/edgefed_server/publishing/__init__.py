"""Whether a training session's model is published. docs/publishing.md gives the rules."""
