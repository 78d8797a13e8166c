"""Code review: what is looked at, and how findings are reported."""
