"""The one interface to a model, and the gateway behind it: budget, throttles, retries and fallbacks."""
