"""Secure aggregation. docs/security.md says what it promises, and docs/protocol.md how it runs."""
