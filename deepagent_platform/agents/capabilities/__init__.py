"""What an agent can be given beside plain tools."""
