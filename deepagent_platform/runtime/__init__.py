"""What a team's runs share, and one run's session."""
