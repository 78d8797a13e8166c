"""The tools that agents and scripts call."""
