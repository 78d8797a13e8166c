import json
import random
import subprocess
import sys

import pytest
import yaml

from deepagent_platform import ConfigError, load
from tests.project import REPOSITORY

CLEAN = (
    "description: 코드 리뷰\ntools: [read_file, grep]\nfiles: ['*.{js,ts}', '*.py']\nsystem_prompt: |\n  One.\n  Two.\n"
)
BOMB = "vars:\n  a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


def faults(project):
    with pytest.raises(ConfigError) as raised:
        project.team()
    return [
        f"{fault.file.rpartition('project/')[2]}:{fault.line}:{fault.column}: {fault.message}"
        for fault in raised.value.faults
    ]


def subagent(project, name="x"):
    return project.team().registry.subagents[name]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("x.yml", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("deep/er/x.YAML", f"---\n{CLEAN}...\n"),
        ("x.yaml", f"# a comment\n---\n{CLEAN}model:\ntags:\n---\n"),
        (
            "x.yaml",
            CLEAN.replace("[read_file, grep]", "read_file, grep,").replace(
                "['*.{js,ts}', '*.py']", "'*.{js,ts}, *.py'"
            ),
        ),
        ("x.yaml", CLEAN.replace("description: 코드 리뷰", "vars: &shared {description: 코드 리뷰}\n<<: *shared")),
        (
            "x.md",
            "\ufeff---\r\ndescription: 코드 리뷰\r\ntools: Read, Grep\r\nfiles: '*.{js,ts}, *.py'\r\n---\r\n\r\nOne.\r\nTwo.\r\n",
        ),
    ],
)
def test_a_file_as_people_save_it_loads_like_a_clean_one(project, path, text):
    clean = project.write("subagents/x.yaml", CLEAN)
    expected = subagent(project)
    clean.unlink()
    project.write(f"subagents/{path}", text)
    for ignored in ("README.md", ".DS_Store", "x.yaml~", "..data/x.yaml"):
        project.write(f"subagents/{ignored}", "not a subagent")
    assert subagent(project) == expected


def test_text_that_looks_like_a_number_or_a_switch_stays_as_typed(project):
    prompt = '{{ python }} {{ zip }} {{ land }}{% if land %} on{% endif %} {{ n + 1 }} {"a": {"b": 3}} ${HOME}'
    project.write(
        "subagents/x.yaml",
        f"name: no\ndescription: 2024.10\ntags: [1, true]\ntools: []\nvars: {{python: 3.10, zip: 007, land: no, n: 1}}\nsystem_prompt: '{prompt}'",
    )
    loaded = subagent(project, "no")
    assert (loaded.description, loaded.tags, loaded.tools) == ("2024.10", ("1", "true"), ())
    assert loaded.prompt == '3.10 007 no 2 {"a": {"b": 3}} ${HOME}'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("description: d\nsytem_prompt: x", '2:1: unknown key "sytem_prompt"; did you mean "system_prompt"'),
        ("description: d\ntools: []\ntools: [grep]", '3:1: duplicate key "tools", first given on line 2'),
        ("description: d\nvars:\n\ta: 1", "3:1: a tab"),
        ("description: d\ntools: [grep, read_fiel]", '2:15: unknown tool "read_fiel"; did you mean "read_file"'),
        ("description: d\nmodel: mian", '2:8: unknown model "mian"'),
        ("description: d\nmodel: opnai:x", '2:8: unknown provider "opnai"; did you mean "openai"'),
        ("description: d\nname: worker", '2:7: the name "worker" is taken by'),
        ("description: d\nmax_turns: lots", '2:12: "max_turns" should be a whole number'),
        ("description: d\nprompt_file: none.j2", '2:14: no file "none.j2"'),
        (
            "description: d\nsystem_prompt: '{% include \"../agents.yaml\" %}'",
            '2:29: "../agents.yaml" is outside prompts/',
        ),
        ("description: d\nsystem_prompt: |\n  ok\n  {% if %}", "4:1: Jinja"),
        (
            "description: d\nvars: {lang: x}\nsystem_prompt: |\n  {% if false %}{{ lng }}{% endif %}",
            '4:20: undefined variable "lng"; did you mean "lang"',
        ),
        ("description: d\nsystem_prompt: '{{ 1 | uper }}'", 'unknown filter "uper"; did you mean "upper"'),
        ("description: d\nsystem_prompt: \"{{ ''.__class__ }}\"", "unsafe"),
        ("description: d\nresponse_schema: {type: objet}", "2:18: invalid response_schema"),
        ("description:\xa0d\ntodos: true", "1:13: this is a no-break space"),
        ("description: Use for: x", "1:21: not valid YAML"),
        ("description: d\nsystem_prompt: {{ x }}", "2:16: a key must be text"),
        ("description: d\n---\ndescription: e", "3:1: a second document"),
        ("", '1:1: "description" is missing'),
        ("description: é".encode("latin-1"), "1:1: the file is not UTF-8"),
        ("description: d".encode("utf-16-le"), "UTF-16"),
        pytest.param(BOMB, "with its aliases expanded", id="alias bomb"),
        pytest.param("vars: " + "[" * 100_000, "nested past the limit", id="deep"),
        pytest.param("#" * 2_000_000, "the limit is 1,000,000", id="huge"),
    ],
)
def test_a_fault_names_its_place_and_cause(project, text, expected):
    project.write("subagents/x.yaml", text)
    (fault,) = faults(project)
    assert fault.startswith("subagents/x.yaml:")
    assert expected in fault


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 'x' * 10**10 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'x' | center(9999999999) }}",
        "{{ 'x'.ljust(9999999999) }}",
        "{{ '%9999999999d' % 1 }}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% set s = namespace(v='xx') %}{% for _ in range(60) %}{% set s.v = s.v ~ s.v %}{% endfor %}",
        "{% set s = 'x' * 900000 %}{{ s | replace('x', s) }}",
        pytest.param("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", id="deep"),
    ],
)
def test_a_runaway_template_is_refused(project, template):
    project.write("prompts/p.j2", template)
    project.write("subagents/x.yaml", "description: d\nprompt_file: p.j2")
    (fault,) = faults(project)
    assert fault.startswith("prompts/p.j2:1:")
    assert "limit" in fault or "without end" in fault


def test_prompts_take_variables_includes_and_inheritance(project):
    project.configure(vars={"who": "top", "what": "top", "how": "top"})
    project.write("prompts/base.j2", "{% set own = 'set' %}{% block body %}{% endblock %} {% include 'parts/end.j2' %}")
    project.write("prompts/parts/end.j2", "{{ own }} {{ absent | default('default') }}")
    project.write(
        "subagents/x.yaml",
        "description: d\nvars: {what: own, how: own}\nsystem_prompt: \"{% extends 'base.j2' %}{% block body %}{{ who }} {{ what }} {{ how }}{% endblock %}\"",
    )
    rendered = project.cli("render", "x", "--var", "how={{ 7 * 7 }}").stdout
    assert rendered == "model: openai:scripted\ntools: ls, read_file, glob, grep\n\ntop own {{ 7 * 7 }} set default\n"


def test_validate_reports_all_faults_in_one_pass_in_each_format(project):
    project.write(
        "agents.yaml", "limits: {concurency: 2, max_cost: -1}\napprove: [serch]\ntools: {search: {python: 'boom:f'}}\n"
    )
    project.write("boom.py", "open('ran', 'w')")
    project.write("prompts/a.j2", "\n{% include 'b.j2' %}")
    project.write("prompts/b.j2", "{% include 'a.j2' %}\n  {{ missing }}")
    project.write("subagents/x.yaml", "description: d\nprompt_file: a.j2\ncolour: red")
    project.write("subagents/notes.txt", "hello")
    project.save_workflow("const x = (;", "broken")
    project.save_workflow(
        "import { nope } from './lib/work.js';\nawait task({description: 'x', subagentType: 'wroker'})"
    )
    found = project.json("validate", "--format", "json", code=1)["faults"]
    assert [f"{fault['file']}:{fault['line']}" for fault in found] == [
        *(
            "agents.yaml:1",
            "agents.yaml:1",
            "agents.yaml:2",
            "prompts/b.j2:1",
            "prompts/b.j2:2",
            "subagents/notes.txt:1",
        ),
        *("subagents/x.yaml:3", "workflows/broken.js:2", "workflows/job.js:2", "workflows/job.js:3"),
    ]
    assert "\n      {{ missing }}\n         ^\n" in project.cli("validate", code=1).stdout
    assert project.cli("validate", "--format", "github", code=1).stdout.startswith(
        "::error file=agents.yaml,line=1,col=10::unknown key"
    )
    project.cli("run", "hi", code=1)
    assert project.server.count == 0
    assert not (project.root / "ran").exists()


def test_validate_imports_no_langchain():
    code = "import sys, atexit; atexit.register(lambda: print([m for m in sys.modules if m.startswith(('lang', 'openai'))])); from deepagent_platform.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "validate", "--strict"], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "[]\n")


def test_flags_beat_variables_which_beat_dotenv_which_beats_yaml(project, monkeypatch, tmp_path):
    project.configure(limits={"concurrency": 1, "max_tasks": 1, "max_turns": 1, "max_tokens": 1})
    project.write(
        ".env",
        "\ufeffDEEPAGENT_LIMITS__MAX_TASKS=2\r\nexport DEEPAGENT_LIMITS__MAX_TURNS=2\r\nDEEPAGENT_LIMITS__MAX_TOKENS='2'\r\n",
    )
    monkeypatch.setenv("DEEPAGENT_LIMITS__MAX_TURNS", "3")
    monkeypatch.setenv("DEEPAGENT_LIMITS__MAX_TOKENS", "3")
    monkeypatch.setenv("DEEPAGENT_INTERPRETER", "false")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("DEEPAGENT_LIMITS__CONCURRENCY=9")
    config = load(project.root, settings={"limits": {"max_tokens": 4}}).registry.config
    assert (config.limits.concurrency, config.limits.max_tasks, config.limits.max_turns, config.limits.max_tokens) == (
        1,
        2,
        3,
        4,
    )
    assert config.interpreter is False
    monkeypatch.setenv("DEEPAGENT_LIMITS__CONCURRENCY", "many")
    assert "DEEPAGENT_" in faults(project)[0]


def test_variables_expand_when_a_run_starts(project, server):
    project.configure_model(base_url="${ADDRESS}/${PART:-v1}")
    project.cli("validate")
    assert "the variable ADDRESS is not set" in project.cli("run", "hi", code=1).stderr
    assert project.cli("run", "hi", env={"ADDRESS": server.url}).stdout == "hi\n"


def test_claude_code_subagents_load_unchanged_with_grouped_warnings(project):
    project.configure(subagent_dirs=["subagents", ".claude/agents"])
    description = "Use for: 'a' #1\n<example>\nuser: \"Is it safe?\"\n</example>"
    for n in range(200):
        front = f"name: c-1.{n}\ndescription: {description}\ntools: Read, Grep, Edit, Bash, Bash(git:*), mcp__x__y\ndisallowedTools: Grep\nmodel: sonnet\ncolor: red"
        project.write(f".claude/agents/{n}.md", f"---\n{front}\n---\nIn {{{{ROOT}}}}.\n\n---\n\nMore.\n")
    loaded = subagent(project, "c-1.7")
    assert (loaded.description, loaded.prompt) == (description, "In {{ROOT}}.\n\n---\n\nMore.")
    assert (loaded.tools, loaded.model) == (("read_file", "edit_file", "execute"), "main")
    warnings = project.cli("validate").stdout
    assert '"Bash(git:*)" (200 files)' in warnings
    assert warnings.count("\n") <= 6
    project.cli("validate", "--strict", code=1)


def test_general_purpose_can_be_redefined_or_disabled(project):
    project.configure(subagents=[{"name": "general-purpose", "description": "Mine"}])
    assert subagent(project, "general-purpose").description == "Mine"
    project.configure(subagents=[{"name": "general-purpose", "enabled": False}])
    assert [*project.team().registry.subagents] == ["worker"]


@pytest.mark.slow
def test_mangled_files_load_or_are_refused_but_never_crash(project):
    chance = random.Random(3)
    full = {
        "models": {"m": {"model": "openai:x", "price": {"input": 1, "output": 2}, "fallback": ["m"]}},
        "tools": {"t": {"mcp": {"command": ["a"], "env": {"A": "b"}}}},
        "subagents": [{"name": "s", "description": "d", "system_prompt": "{{ v }}", "vars": {"v": 1}}],
        "agent": {"tools": ["t"]},
        "interpreter": {"memory_mb": 64},
        "workspace": {"deny": ["a/**"]},
    }
    samples = {
        "agents.yaml": yaml.safe_dump(full),
        "subagents/x.yaml": CLEAN + "response_schema: {type: object}\n",
        "subagents/y.md": "---\nname: y\ndescription: Use: it\ntools: Read\ndisallowedTools: [Grep]\n---\nBody",
        "workflows/w.js": "import { role as r } from './lib/work.js';\nexport const meta = {description: 'd', args: {n: {default: -1}}};\nargs.n",
    }
    pieces = [
        *":-[]{}&*!|>#'\"\n\t ,%\\",
        "  ",
        "null",
        "true",
        "1",
        "- ",
        ": ",
        "{{",
        "{%",
        "<<: ",
        "---\n",
        "\x07",
        "é",
        "",
    ]
    outcomes = set()
    for path, text in samples.items():
        project.write(path, text)
    for _ in range(120):
        path, text = chance.choice([*samples.items()])
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 1, 4]) :]
        project.write(path, text)
        try:
            outcomes.add(bool(project.team()))
        except ConfigError as error:
            assert all(fault.line >= 1 and fault.column >= 1 for fault in error.faults)
            outcomes.add(False)
        project.write(path, samples[path])
    assert outcomes == {True, False}


def test_init_makes_a_valid_team_and_never_overwrites(project, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    assert "deepagent init" in project.cli("run", "hi", cwd=folder, code=1).stderr
    project.cli("init", cwd=folder)
    (folder / "prompts/lead.md.j2").write_text("mine")
    assert "created 0 files" in project.cli("init", cwd=folder).stderr
    assert "\n\nmine" in project.cli("render", "lead", cwd=folder).stdout
    project.cli("validate", "--strict", cwd=folder)
    assert "properties" in json.loads((folder / ".deepagent/schemas/agents.schema.json").read_text())


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("agents", "schemas/agents.schema.json"),
        ("subagent", "schemas/subagent.schema.json"),
        ("events", "docs/events.schema.json"),
        ("reference", "docs/config.md"),
    ],
)
def test_generated_files_match_the_code(project, kind, path):
    assert project.cli("schema", kind).stdout == (REPOSITORY / path).read_text(), "run make generate"
