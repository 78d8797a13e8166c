"""The peer, set up for the same job as ours. It runs in an environment of its own: peer.py SETTINGS_AS_JSON."""

import asyncio
import json
import sys
import time

from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_quickjs import CodeInterpreterMiddleware

settings = json.loads(sys.argv[1])
if settings["protocol"] == "anthropic":
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model=settings["model"], base_url=settings["url"], api_key="none", max_tokens=4096)
else:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=settings["model"], base_url=f"{settings['url']}/v1", api_key="none")


def build():
    names = ["worker", *(f"s{n}" for n in range(settings["subagents"] - 1))]
    return create_deep_agent(
        model=model,
        system_prompt="LEAD",
        subagents=[{"name": name, "description": "Works", "system_prompt": "WORKER"} for name in names],
        backend=FilesystemBackend(root_dir=".", virtual_mode=True),
        middleware=[
            CodeInterpreterMiddleware(
                timeout=3600, max_ptc_calls=None, max_subagent_concurrency=settings["concurrency"]
            )
        ],
    )


agent = build()
if settings["rebuild"]:
    began = time.perf_counter()
    build()
    print(time.perf_counter() - began)
else:
    print(asyncio.run(agent.ainvoke({"messages": [("user", "go")]}))["messages"][-1].text)
