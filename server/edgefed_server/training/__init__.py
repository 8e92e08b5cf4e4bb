"""A training session, on any grid. Start reading at session.py."""
