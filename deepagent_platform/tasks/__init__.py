"""The one path of a task, and the cache."""
