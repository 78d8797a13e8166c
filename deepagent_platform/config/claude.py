"""Claude Code's subagent files: Markdown with front matter, which is not always valid YAML."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from deepagent_platform.config import providers
from deepagent_platform.config.document import Document, Node, parse
from deepagent_platform.config.faults import ConfigError, Fault, Place
from deepagent_platform.config.schema import READ_TOOLS, WEB_FETCH, WORKSPACE_TOOLS, Names, Section, Subagent
from deepagent_platform.config.shape import check
from deepagent_platform.util.text import count, nearest

_TOOLS = {
    "Read": "read_file",
    "Grep": "grep",
    "Glob": "glob",
    "LS": "ls",
    "Write": "write_file",
    "Edit": "edit_file",
    "MultiEdit": "edit_file",
    "Bash": "execute",
}
_ALIASES = ("inherit", "default", "sonnet", "opus", "haiku", "fable", "opusplan", "best")
_OURS = [key for key in Subagent.model_fields if key not in ("system_prompt", "prompt_file", "vars")]
_THEIRS = "color permissionMode hooks memory mcpServers background isolation effort initialPrompt"
_FIELD = re.compile(rf"({'|'.join([*_OURS, 'disallowedTools', 'maxTurns', *_THEIRS.split()])}):(?:\s|$)")
_FRONT_MATTER = re.compile(r"\A(\s*)---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)


class _Denied(Section):
    disallowedTools: Names = ()


@dataclass
class Markdown:
    """A parsed file. `lacking` holds what it asks for that we do not have, as (kind, name)."""

    document: Document
    body: str
    disallowed: tuple[str, ...] = ()
    lacking: list[tuple[str, str, Place]] = field(default_factory=list)


def split_front_matter(start: Place, what: str, field: re.Pattern[str]) -> tuple[Document, str]:
    """The front matter and the body. Where YAML fails, a line that matches `field` starts a key."""
    if not (match := _FRONT_MATTER.match(start.text)):
        raise start.error(
            f'{what} starts with front matter between two "---" lines; add it, or move the file elsewhere'
        )
    front = "\n" * (match[1].count("\n") + 1) + match[2]
    return _front_matter(start, front, field), start.text[match.end() :]


def read(start: Place) -> Markdown:
    markdown = Markdown(*split_front_matter(start, "a Markdown subagent", _FIELD))
    document = markdown.document
    fields = document.root.value
    if "maxTurns" in fields:
        fields["max_turns"] = fields.pop("maxTurns")
    if "disallowedTools" in fields:
        denied = Document(start, Node({"disallowedTools": fields.pop("disallowedTools")}, 1, 1))
        markdown.disallowed = check(_Denied, denied, document.faults)[0].disallowedTools
    for key in [key for key in fields if key not in _OURS]:
        markdown.lacking.append(("key", key, document.key_place(key)))
        del fields[key]
    return markdown


def _front_matter(start: Place, front: str, field: re.Pattern[str]) -> Document:
    lines = front.split("\n")
    starts = [number for number, line in enumerate(lines) if field.match(line)]
    try:
        document = parse(start, front)
        description = document.root.value.get("description")
        # YAML takes ` #` in a bare description for a comment, and its example dialogue for keys.
        is_cut = description and re.search(r"(?m)^description:\s*[^\s'\"|>].* #", front)
        if not is_cut and not {"user", "assistant", "Context"} & set(document.root.value):
            return document
    except ConfigError:
        if not starts:
            raise
    document = Document(start, Node({}, 1, 1))
    for first, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        key, _, rest = "\n".join(lines[first:end]).partition(":")
        if key in document.root.value:
            message = f'duplicate key "{key}", first given on line {document.root.keys[key][0]}; keep one'
            document.faults.append(start.at(first + 1).fault(message))
            continue
        text = Node(rest.strip(), first + 1, len(key) + 3)
        fields = {key: text}
        if key != "description" or text.value.startswith(("'", '"', "|", ">")):
            try:
                fields = parse(start, "\n" * first + f"{key}:{rest}").root.value
            except ConfigError as error:
                if key != "description" and "\n" in text.value:
                    document.faults += error.faults
        document.root.value |= fields
        document.root.keys |= {name: (node.line, 1) for name, node in fields.items()}
    return document


def translate(
    spec: Subagent,
    markdown: Markdown,
    models: Mapping[str, str],
    tools: list[str],
    skills: Collection[str],
    *,
    has_web: bool,
) -> tuple[Subagent, list[tuple[str, str, Place]]]:
    """Put their tool names and model aliases into ours. Also returns what has no counterpart.

    `models` has the `provider:name` behind each name that the config knows.
    """

    def ours(name: str) -> tuple[str, ...]:
        server, _, tool = name.removeprefix("mcp__").removesuffix("__*").partition("__")
        if server.partition(".")[0] in tools:
            return (f"{server}.{tool}" if tool else server,)
        if name in ("*", "default"):
            return READ_TOOLS
        if has_web and name in ("WebFetch", WEB_FETCH):
            return (WEB_FETCH,)
        own = _TOOLS.get(name, name)
        return (own,) if own in WORKSPACE_TOOLS and own not in tools else ()

    asked = READ_TOOLS if spec.tools is None else spec.tools
    denied = {tool for name in markdown.disallowed for tool in ours(name.partition("(")[0])}
    # A server cannot be granted in part, so a denied tool of it withholds the whole server.
    withheld = denied | {name.partition(".")[0] for name in denied}
    granted = [
        tool for name in asked for tool in ours(name) if tool not in withheld and tool.partition(".")[0] not in denied
    ]
    place = markdown.document.place("tools")
    lacking = [("tool", name, place.find(name)) for name in asked if not ours(name) and name != "TodoWrite"]
    place = markdown.document.place("skills")
    lacking += [("skill", name, place.find(name)) for name in spec.skills or () if name not in skills]
    model = _model(spec.model or "inherit", models)
    if model is None and (spec.model or "inherit").lower().removesuffix("[1m]") not in _ALIASES:
        lacking.append(("model", str(spec.model), markdown.document.place("model")))
    update = {
        "tools": tuple(dict.fromkeys(granted)),
        "skills": tuple(name for name in spec.skills or () if name in skills),
        "model": model,
        "todos": spec.todos or "TodoWrite" in asked,
    }
    return spec.model_copy(update=update), markdown.lacking + lacking


def _model(written: str, models: Mapping[str, str]) -> str | None:
    if written in models:
        return written
    reference = f"anthropic:{written.removesuffix('[1m]')}" if written.startswith("claude-") else written
    # An entry for the same model may have the address and the key that it needs.
    entry = next((name for name, model in models.items() if model == reference), None)
    return entry or (None if providers.problem_with(reference, ()) else reference)


def grouped_warnings(lacking: Iterable[tuple[str, str, Place]]) -> list[Fault]:
    """One warning for all lacking tools and one for all lacking keys, however many files ask for them."""
    groups: dict[str, dict[str, list[Place]]] = defaultdict(lambda: defaultdict(list))
    for kind, name, place in lacking:
        groups[kind][name].append(place)
    warnings = []
    for kind, places in groups.items():
        names = sorted(places, key=lambda name: -len(places[name]))
        listed = ", ".join(f'"{name}" ({count(len(places[name]), "file")})' for name in names[:12])
        more = f" and {len(names) - 12} more" if len(names) > 12 else ""
        message = f"{kind}s that are not available here are left out: {listed}{more}"
        if kind == "key" and (meant := nearest(names[0], _OURS)):
            message += f'; did you mean "{meant}"?'
        warnings.append(places[names[0]][0].fault(message, "warning"))
    return warnings
