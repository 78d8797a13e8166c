"""The keys of agents.yaml and of a subagent. Docstrings here become the JSON Schema and the reference page."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from wcmatch import glob

READ_TOOLS = ("ls", "read_file", "glob", "grep")
WRITE_TOOLS = ("write_file", "edit_file", "delete_file", "move_file")
FILE_TOOLS = (*READ_TOOLS, *WRITE_TOOLS)
WORKSPACE_TOOLS = (*FILE_TOOLS, "execute")
WEB_FETCH = "web_fetch"
LEAD_TOOLS = ("eval", "task", "run_workflow")
# A tool of the user's may have the name of any other built-in one, and takes its place.
RESERVED_TOOLS = (
    *(*READ_TOOLS, "write_file", "edit_file", *LEAD_TOOLS),
    *("write_todos", "read_todos", "find_subagents", "submit_result"),
)
GLOB_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB


def _split(value: Any) -> Any:
    """Read "a, b" as a list. Commas inside braces or parentheses belong to their item, as in `*.{js,ts}`."""
    if not isinstance(value, str):
        return value
    items, depth = [""], 0
    for character in value:
        if character in "{(":
            depth += 1
        elif character in "})":
            depth -= 1
        if character == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def _toggle(value: Any, enabled: Any) -> Any:
    word = str(value).lower() if isinstance(value, bool | str) else None
    return enabled if word in ("true", "yes", "on") else False if word in ("false", "no", "off") else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split, json_schema_input_type=list[str] | str)]
Positive = Annotated[int, Field(gt=0)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_key_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return data

    def _one_of(self, first: str, second: str, *, required: bool = True) -> Self:
        given = sum(getattr(self, key) is not None for key in (first, second))
        if given == 2 or (required and not given):
            raise ValueError(f'give either "{first}" or "{second}"{", not both" if given else ""}')
        return self


class Price(Section):
    """USD per million tokens."""

    input: Rate
    """Input tokens."""
    output: Rate
    """Output tokens."""
    cached_input: Rate | None = None
    """Input tokens read from the provider's prompt cache. Default: as `input`."""
    cache_write: Rate | None = None
    """Input tokens written to the provider's prompt cache. Default: 1.25 times `input`."""


class ModelConfig(Section):
    """A named model."""

    model: str
    """`provider:name`, or `local:` and a hub id or folder."""
    base_url: str | None = None
    """Address of a compatible server, such as Ollama or vLLM."""
    api_key_env: str | None = None
    """The variable that holds the key. With `base_url`, no other key is ever sent, and none is needed."""
    api: Literal["chat", "responses"] | None = None
    """Which OpenAI protocol to speak. Default: `responses` to OpenAI itself, `chat` to any other address."""
    params: dict[str, Any] = {}
    """Extra request parameters, such as `temperature`."""
    price: Price | None = None
    """The price, in place of the bundled list's. A free server has `{input: 0, output: 0}`."""
    context_tokens: Annotated[int, Field(ge=1024)] | None = None
    """The context window, where the bundled list has none. Unknown models are taken to have 32,768."""
    small: bool | None = None
    """Give it the help that a small model needs: fewer choices, and files read for it. Default: true for `local:`."""
    images: bool | None = None
    """Whether it can see images. Default: true for families that are known to, such as Claude, GPT-4o and Gemini."""
    fallback: Names = ()
    """Models to try, in order, when this one is down, out of quota or refuses its key."""


class AgentConfig(Section):
    """What the lead and a subagent have in common."""

    system_prompt: str | None = None
    """The prompt, as a Jinja template."""
    prompt_file: str | None = None
    """The prompt, as a Jinja file under `prompts/`."""
    vars: dict[str, Any] = {}
    """Variables for this prompt, laid over the top-level `vars`."""
    model: str | None = None
    """A name under `models`, or `provider:name`. Default: the lead's model, which defaults to the top-level one."""
    tools: Names | None = None
    """File tools, `execute`, `web_fetch`, names under `tools`, or `server.tool` for one tool of an MCP server.
    Default, and the meaning of the item `default`: the reading tools for a subagent, all file tools for the lead."""
    skills: Names | None = None
    """The skills that it can read. Default: all for the lead, none for a subagent."""
    max_turns: Positive | None = None
    """Model calls for one task or prompt. Default: `limits.max_turns`."""
    instructions: bool | None = None
    """Give it the project's `instructions`. Default: true for the lead, reviewers and subagents with file tools."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        return self._one_of("system_prompt", "prompt_file", required=False)


class Lead(AgentConfig):
    """The lead agent."""

    todos: bool = True
    """Give it a todo list."""


class Subagent(AgentConfig):
    """A subagent: a file in `subagents/`, or an item of `subagents`."""

    name: Annotated[str, Field(pattern=r"^\w[\w.:+ -]*$", max_length=100)] | None = None
    """The name that `task()` calls. Default: the file's stem."""
    description: str | None = None
    """What it is for; the lead chooses by this. Required unless `enabled` is false."""
    todos: bool = False
    """Give it a todo list."""
    response_schema: dict[str, Any] | None = None
    """The JSON Schema of its result, when the caller gives none."""
    tags: Names = ()
    """Labels for scripts. `deepagent review` uses every subagent tagged `reviewer`."""
    files: Names = ()
    """Globs of the files that it reviews. Default: all. A glob with no `/` matches in every folder, and one that
    starts with `!` leaves files out."""
    scope: Literal["file", "change"] = "file"
    """Whether it reviews each file by itself, or a change as one."""
    check: str | None = None
    """A name under `checks`. Its tasks succeed only if that check passes on their changes."""
    enabled: bool = True
    """False hides it."""


class InterpreterConfig(Section):
    """The JavaScript interpreter behind `eval` and workflows."""

    subagents: bool = True
    """False takes `task()`, `workflow()` and `run_workflow` from the lead. Its `task` tool stays."""
    cpu_seconds: Amount = 10
    """CPU time for one script. Waiting for tasks is not counted."""
    memory_mb: Annotated[int, Field(ge=16, le=4000)] = 256
    """Memory for all variables."""


class WorkspaceConfig(Section):
    """The files that agents see."""

    write: bool = False
    """Write to the disk instead of to the run's virtual files: the lead at once, and a task when it succeeds."""
    deny: Names = ()
    """Paths that no tool may touch, in `.gitignore` syntax. They add to the built-in denials."""
    allow: Names = ()
    """Paths for which a built-in denial is lifted, in `.gitignore` syntax. The config's own `.env`, the store and
    what `deny` names stay denied, and private keys stay hidden."""


class ReviewConfig(Section):
    """What `deepagent review` looks at."""

    ignore: Names = ()
    """Paths to skip, in `.gitignore` syntax. Generated, vendored, minified and lock files are skipped anyway."""


class SandboxConfig(Section):
    """What `execute` and checks may use."""

    read: Names = ()
    """Files and folders outside the workspace that commands may read, beside the system and what is on the PATH."""
    env: Names = ()
    """Variables to pass on, from the environment or the config's `.env`."""
    network: bool = False
    """Let commands reach the network, this machine's own ports included."""
    seconds: Annotated[float, Field(gt=0, le=86_400)] = 300
    """Time for one command or check."""
    memory_mb: Annotated[int, Field(ge=64, le=10_000_000)] = 4096
    """Memory for each process of a command."""
    backend: Literal["auto", "bubblewrap", "landlock"] = "auto"
    """How commands are confined. `auto` takes the first that works."""


class WebConfig(Section):
    """What `web_fetch` may reach."""

    allow: Names = ()
    """Hosts, as `docs.python.org`, `*.example.com` or `127.0.0.1:8000`; without a port, 80 and 443. `*` is every
    public host. A private address is reached only if that very address is listed."""


class McpServer(Section):
    """An MCP server."""

    command: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The program and its arguments, for a stdio server. It starts in the config's folder."""
    env: dict[str, str] = {}
    """Its variables, beside `PATH`, `HOME` and the like."""
    url: str | None = None
    """The address of a streamable HTTP server."""
    headers: dict[str, str] = {}
    """Headers to send to `url`."""
    sse: bool = False
    """Speak the older HTTP+SSE transport to `url`."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if self.env if self.url else self.headers:
            raise ValueError('"env" goes with "command", and "headers" with "url"')
        return self._one_of("command", "url")


class ToolSource(Section):
    """A tool of your own."""

    python: Annotated[str, Field(pattern=r"^([\w.]+:\w+|.*\$\{.*)$")] | None = None
    """`module:name` of a function or LangChain tool. The module is looked for beside the config first."""
    mcp: McpServer | None = None
    """An MCP server, with all its tools."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        return self._one_of("python", "mcp")


class Limits(Section):
    """What a run may use. `max_tasks`, `max_tokens` and `max_cost` count the whole run, across resumes."""

    concurrency: Annotated[int, Field(gt=0, le=10_000)] = 32
    """Tasks that run at once."""
    max_tasks: Positive = 2000
    """Tasks in a run. Cached ones are not counted; those that fail before they start are."""
    max_turns: Positive = 30
    """Model calls for one task or prompt."""
    check_repairs: Annotated[int, Field(ge=0, le=100)] = 3
    """How often a task whose check fails may try again."""
    task_seconds: Amount = 600
    """Time for one task. Queueing, rate limits, approvals and its checks are not counted."""
    tool_seconds: Amount = 600
    """Time for one call of a file, Python or MCP tool."""
    request_seconds: Amount = 600
    """Time for one attempt at a model request, to the last byte of its reply."""
    max_tokens: Positive = 20_000_000
    """Tokens in a run, input and output."""
    max_cost: Amount = 10
    """USD in a run. Unpriced models cannot count towards it."""
    retries: Annotated[int, Field(ge=0, le=100)] = 5
    """Further attempts at a request that failed for a passing cause."""


class Temporal(Section):
    """A Temporal server, through which `deepagent worker` processes get their work."""

    address: str = "127.0.0.1:7233"
    """Host and port."""
    namespace: str = "default"
    """The namespace."""
    task_queue: str = "deepagent"
    """The queue that callers and workers share."""
    api_key_env: str | None = None
    """The variable that holds a Temporal Cloud API key. It turns TLS on."""
    tls: bool = False
    """Use TLS."""
    tls_ca_file: str | None = None
    """The CA certificate that signed the server's. It turns TLS on."""
    tls_cert_file: str | None = None
    """A client certificate, for mutual TLS. It turns TLS on."""
    tls_key_file: str | None = None
    """The key of that certificate."""
    same_files: bool = True
    """Run Python and MCP tools only on workers whose workspace equals the caller's."""


class ExecutorConfig(Section):
    """Where tasks run."""

    temporal: Temporal | None = None
    """On workers. Default: in this process."""


class Config(Section):
    """The top level of `agents.yaml`."""

    model: str = "auto"
    """`auto`, a name under `models`, `provider:name`, or `local:` and a hub id or folder."""
    models: dict[str, ModelConfig] = {}
    """Named models."""
    vars: dict[str, Any] = {}
    """Variables for every prompt. `--var k=v` overrides them."""
    instructions: Names | Literal[False] | None = None
    """Files of the project's conventions, which agents get as plain text. Default: AGENTS.md, else CLAUDE.md. A file
    of the same name in a folder of the workspace applies to the files below it. False gives none."""
    agent: Lead = Field(default_factory=Lead)
    """The lead."""
    interpreter: InterpreterConfig | Literal[False] = Field(default_factory=InterpreterConfig)
    """The interpreter. False removes the `eval` tool."""
    subagents: tuple[Subagent, ...] | Literal[False] = ()
    """Subagents, beside those in files. False ends all delegation."""
    subagent_dirs: Names = ("subagents",)
    """Folders of subagent files: YAML, or Markdown as Claude Code writes them."""
    skill_dirs: Names = ("skills",)
    """Folders of skills, each a folder with a `SKILL.md`."""
    workspace: WorkspaceConfig = Field(default_factory=WorkspaceConfig)
    """What agents may do with files."""
    checks: dict[str, Annotated[str, Field(pattern=r"\S")]] = {}
    """Shell commands, by name, that show whether the files are right, as in `test: pytest -q`."""
    sandbox: SandboxConfig = Field(default_factory=SandboxConfig)
    """What commands may use."""
    review: ReviewConfig = Field(default_factory=ReviewConfig)
    """What a review skips."""
    tools: dict[str, ToolSource] = {}
    """Your own tools, by name."""
    mcp_config: str | None = None
    """A file such as `.mcp.json`, whose servers join `tools`."""
    web: WebConfig = Field(default_factory=WebConfig)
    """What `web_fetch` may reach."""
    approve: Names = ()
    """Tools that ask a person first."""
    limits: Limits = Field(default_factory=Limits)
    """Limits on a run."""
    executor: ExecutorConfig = Field(default_factory=ExecutorConfig)
    """Where tasks' model and tool calls run."""

    @field_validator("interpreter", "subagents", "instructions", mode="before")
    @classmethod
    def _switch(cls, value: Any, info: Any) -> Any:
        return _toggle(value, {"interpreter": {}, "subagents": []}.get(info.field_name))
