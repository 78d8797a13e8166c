"""What `forked` imports ahead. LangChain is left out, since a run acts on whether it is loaded."""

import gc
import importlib

for name in (
    *("aiohttp", "anthropic", "openai", "genai_prices", "genai_prices.data", "tests.forked"),
    *("deepagent_platform.cli.drive", "deepagent_platform.team"),
):
    importlib.import_module(name)
gc.freeze()
