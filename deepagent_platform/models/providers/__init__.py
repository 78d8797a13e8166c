"""From a conversation's entries to each provider's wire format, and back."""
