"""Where the model and tool calls of tasks run."""
