"""Runs as logs of events in SQLite, and the state that a log adds up to."""
