"""The agent loop, the one dispatch path, and the session that ties a run together."""
