"""The agent loop, and the one builder of what an agent works with."""
