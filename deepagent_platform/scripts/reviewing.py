"""The helpers that the `review` workflow imports."""

from dataclasses import dataclass
from typing import Any

from deepagent_platform.agents.capabilities.conventions import general_text, nested_text
from deepagent_platform.errors import ToolError
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.util.text import digest, suggest
from deepagent_platform.workspace.conventions import Conventions
from deepagent_platform.workspace.view import Workspace

_TEXTS = {"type": "array", "items": TEXT}
_INTEGER = {"type": "integer"}
_OBJECT_ID = {"type": "string", "pattern": "^[0-9a-f]*$"}


@dataclass
class Reviewing:
    """Each imports its part of `review` when it is called, so that other runs do not pay for that."""

    journal: Journal
    workspace: Workspace

    def helpers(self) -> dict[str, Tool]:
        files = parameters("room", paths=_TEXTS, base=TEXT, reviewers=_TEXTS, room=_INTEGER)
        parts = parameters("path", "room", path=TEXT, old=_OBJECT_ID, room=_INTEGER)
        conventions = parameters("paths", paths=_TEXTS, base=_OBJECT_ID)
        tools = [
            Tool("reviewFiles", "", files, self._files, effect="read", gates=("read_file",)),
            Tool("reviewParts", "", parts, self._parts, effect="read", gates=("read_file",)),
            Tool("conventions", "", conventions, self._conventions, gates=()),
            Tool("reviewMemory", "", parameters(base=_OBJECT_ID), self._memory, gates=()),
            Tool("reviewSoFar", "", parameters("review", review={"type": "object"}), self._so_far, gates=()),
            Tool("fingerprints", "", parameters("values", values={"type": "array"}), self._fingerprints, gates=()),
        ]
        return {tool.name: tool for tool in tools}

    async def _files(self, args: Args, _: Caller) -> dict[str, Any]:
        from deepagent_platform.review.files import review_files

        subagents = self.workspace.guard.registry.subagents
        for name in set(args.get("reviewers", ())).difference(subagents):
            raise ToolError(f'unknown subagent "{name}"{suggest(name, subagents)}')
        reviewers = [subagents[name] for name in args.get("reviewers", ())]
        return await self.workspace.threads.run(
            review_files, self.workspace, args.get("paths", []), args.get("base"), reviewers, args["room"]
        )

    async def _parts(self, args: Args, _: Caller) -> list[str]:
        from deepagent_platform.review.parts import review_parts

        if old := args.get("old"):
            return await self.workspace.threads.run(review_parts, self.workspace, args["path"], old, args["room"])
        return review_parts(self.workspace, args["path"], "", args["room"])

    async def _conventions(self, args: Args, _: Caller) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            source = Conventions(self.workspace, args.get("base"))
            nested = [
                {"folder": path[: path.rindex("/") + 1], "text": nested_text(path, text)}
                for path, text in source.nested(args["paths"]).items()
            ]
            return {"general": general_text(source.general()), "nested": nested}

        return await self.workspace.threads.run(read)

    async def _memory(self, args: Args, _: Caller) -> dict[str, Any]:
        from deepagent_platform.review import memory

        base, threads = args.get("base"), self.workspace.threads
        series = await threads.run(lambda: memory.series_of(self.workspace, has_base=bool(base)))
        dismissed, pending = await threads.run(memory.dismissals, self.workspace, base)
        last = await self.journal.writer.submit(lambda store: memory.last_review(store, series, self.journal.id))
        stored = {finding["id"] for finding in last["findings"]}
        posted = self.journal.state.start.options.get("presentation", {}).get("pull_request", {}).get("findings", ())
        last["findings"] += [finding for finding in posted if finding["id"] not in stored]
        return {
            "series": series,
            "last": last,
            "dismissed": dismissed,
            "dismissedHere": pending,
            "usesCache": bool(self.journal.state.start.options.get("cache")),
        }

    async def _so_far(self, args: Args, _: Caller) -> Any:
        """The record of this call is the report, if the run stops before its end."""
        return args["review"]

    async def _fingerprints(self, args: Args, _: Caller) -> list[str]:
        return [digest(value) for value in args["values"]]
