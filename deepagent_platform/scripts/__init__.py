"""Runs and replays scripts, and serves what they call."""
