"""The team, served to other programs."""
