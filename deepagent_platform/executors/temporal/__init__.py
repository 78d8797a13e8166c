"""Runs the paid steps of tasks on workers, through Temporal."""
