"""Helpers that know nothing of agents: text, threads, time and traces."""
