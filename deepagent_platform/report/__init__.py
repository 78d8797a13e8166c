"""Stored runs, put into words and pages."""
