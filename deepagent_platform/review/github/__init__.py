"""Posts a review to a pull request on GitHub."""
