"""Stored runs and reviews, put into words and pages."""
