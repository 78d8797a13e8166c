"""`--batch`: tasks' requests through a provider's batch API."""
