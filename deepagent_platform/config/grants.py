"""Warnings about tools that are described but out of reach."""

from collections.abc import Iterable, Iterator

from deepagent_platform.config.document import Document
from deepagent_platform.config.faults import Fault
from deepagent_platform.config.registry import Definition
from deepagent_platform.config.schema import WEB_FETCH, Config


def granted_entries(agents: Iterable[Definition]) -> set[str]:
    return {name.partition(".")[0] for agent in agents for name in agent.tools}


def unused(config: Config, agents: Iterable[Definition], document: Document) -> Iterator[Fault]:
    granted = granted_entries(agents)
    for name in config.tools:
        if name not in granted:
            place = (
                document.key_place("tools", name) if document.node(("tools", name)) else document.place("mcp_config")
            )
            yield place.fault(f'no agent has the tool "{name}"; give one "tools: [default, {name}]"', "warning")
    if WEB_FETCH in granted and WEB_FETCH not in config.tools and not config.web.allow:
        message = 'web_fetch can reach nothing; name hosts in "web: {allow: [...]}"'
        yield document.place("web").fault(message, "warning")
