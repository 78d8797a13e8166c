"""Warnings about tools that are described but out of reach."""

import re
from collections.abc import Iterable, Iterator, Mapping

from deepagent_platform.config.document import Document
from deepagent_platform.config.faults import Fault, Place
from deepagent_platform.config.registry import Definition
from deepagent_platform.config.schema import WEB_FETCH, Config


def granted_entries(agents: Iterable[Definition]) -> set[str]:
    return {name.partition(".")[0] for agent in agents for name in agent.tools}


def unused(
    config: Config, agents: Iterable[Definition], document: Document, servers: Mapping[str, Place]
) -> Iterator[Fault]:
    granted = granted_entries(agents)
    for name, source in config.tools.items():
        # A project's .mcp.json often names this very team, for other agents to call.
        is_the_team = source.mcp and re.search(r"\bdeepagent serve\b", " ".join(source.mcp.command or ()))
        if name not in granted and not is_the_team:
            place = servers.get(name) or document.key_place("tools", name)
            yield place.fault(f'no agent has the tool "{name}"; give one "tools: [default, {name}]"', "warning")
    if WEB_FETCH in granted and WEB_FETCH not in config.tools and not config.web.allow:
        message = 'web_fetch can reach nothing; name hosts in "web: {allow: [...]}"'
        yield document.place("web").fault(message, "warning")
