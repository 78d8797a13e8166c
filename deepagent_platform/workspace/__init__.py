"""The files that agents see, and how their changes reach the disk."""
