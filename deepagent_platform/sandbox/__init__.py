"""Runs a command on a layer, confined, and finds what it changed."""
