"""`deepagent chat`."""
