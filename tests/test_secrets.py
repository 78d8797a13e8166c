"""Credentials and private keys stay on the machine, on every route."""

import base64
import json
import os
import random
import re
import textwrap
import urllib.parse

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.project import SAFELY, lead
from tests.scripted import Reply, call, submit

CREDENTIALS = """.npmrc .pypirc terraform.tfstate infra/terraform.tfstate.backup .kube/config secrets.yaml prod.env .envrc
    .env.local app/.ENV .env~ prod.env.bak .docker/config.json credentials.json .cargo/credentials.toml .pgpass _netrc
    config/secrets.yml.old .config/gh/hosts.yml client_secret_1.json service-account.json .vault-token prod.tfvars
    .streamlit/secrets.toml .envs/.production/.django vault.kdbx .bash_history""".split()
SOURCE = """.envoy/filter.py secrets.py src/secrets/store.go credentials/oauth.go credentials.py env.py vite.env.d.ts
    config.env.js .docker/Dockerfile .azure/pipeline.yml locales/en/auth.json tokens.json keys.md java.env/Main.java
    .gitignore .github/workflows/ci.yml secretary.json id_rsa.pub main.tf""".split()
MARK = "[hidden private key, part 1]"


def pem(key, form=forms.PrivateFormat.PKCS8, password=None):
    encryption = forms.BestAvailableEncryption(password) if password else forms.NoEncryption()
    return key.private_bytes(forms.Encoding.PEM, form, encryption).decode()


RSA = rsa.generate_private_key(65537, 2048)
KEYS = [
    pem(RSA),
    pem(RSA, forms.PrivateFormat.TraditionalOpenSSL),
    pem(RSA, forms.PrivateFormat.TraditionalOpenSSL, b"password"),
    pem(ec.generate_private_key(ec.SECP256R1())),
    pem(ed25519.Ed25519PrivateKey.generate()),
    pem(ed25519.Ed25519PrivateKey.generate(), forms.PrivateFormat.OpenSSH),
    pem(RSA).replace("PRIVATE KEY", "PGP PRIVATE KEY BLOCK"),
]
WRAPPINGS = [
    lambda key: "tls:\n  key: |\n" + textwrap.indent(key, "    "),
    lambda key: json.dumps({"name": "x" * 500, "key": key}),
    lambda key: json.dumps({"key": key}).replace("/", "\\/").replace("+", "\\u002B"),
    lambda key: json.dumps({"inner": json.dumps({"key": key})}),
    lambda key: json.dumps(key.splitlines(), indent=2),
    lambda key: "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n" + key.replace("\n", "\r\n"),
    lambda key: "KEY = (\n" + "".join(f'    "{line}\\n" +\n' for line in key.splitlines()) + ")",
    lambda key: "log\n" + textwrap.indent(key, "2027-01-02T10:00:00Z DEBUG [loader] "),
    lambda key: "key: " + key.replace("\n", " "),
    lambda key: "<key>" + key.replace("\n", "&#10;") + "</key>",
    lambda key: "url?key=" + urllib.parse.quote(key, safe=""),
    lambda key: "cut:\n" + key.rpartition("-----END")[0],
]


def body_of(key):
    return [line for line in key.splitlines() if re.fullmatch(r"[\w+/=]{8,}", line)]


def leaks(key, text):
    return [piece for line in body_of(key) for piece in re.findall(r"\w{8}", line) if piece in text]


def read_all(project, paths):
    return project.js(f"{SAFELY} await Promise.all({json.dumps(paths)}.map((path) => safely(tools.readFile(path))))")


def test_credential_files_are_denied_and_source_is_not(project):
    for path in CREDENTIALS + SOURCE:
        project.write(f"w/{path}", "hush")
    texts = read_all(project, [f"w/{path}" for path in CREDENTIALS + SOURCE])
    assert [path for path, text in zip(CREDENTIALS + SOURCE, texts, strict=True) if text == "hush"] == SOURCE
    assert project.js("(await tools.grep({pattern: 'hush', path: 'w'})).map(({path}) => path.slice(2))") == sorted(
        SOURCE
    )


def test_allow_lifts_a_denial_but_not_for_our_own_files_or_for_keys(project):
    project.write("innocent.txt", "OUR_KEY=hush")
    os.symlink("innocent.txt", project.root / ".env")
    files = {
        "fixtures/credentials.json": "{}",
        "app/.env": "A=1",
        ".kube/dev": "dev",
        "a.pem": KEYS[0],
        "b/.npmrc": "x",
    }
    for path, text in files.items():
        project.write(path, text)
    project.configure(workspace={"allow": [*files, ".env", "innocent.txt", ".deepagent"], "deny": ["b/"]})
    *allowed, key, denied, dotenv, target, store = read_all(
        project, [*files, ".env", "innocent.txt", ".deepagent/.gitignore"]
    )
    assert allowed == ["{}", "A=1", "dev"]
    assert (MARK in key, leaks(KEYS[0], key)) == (True, [])
    assert all("denied" in text for text in (denied, dotenv, target, store))
    assert project.js("await tools.glob('**/dev')") == [".kube/dev"]


def test_no_form_of_key_shows_in_any_wrapping(project):
    cases = {f"k/{a}-{b}.txt": (key, wrap(key)) for a, key in enumerate(KEYS) for b, wrap in enumerate(WRAPPINGS)}
    for path, (_, text) in cases.items():
        project.write(path, f"first\n{text}\nlast line, which is ordinary\n")
    for (path, (key, text)), shown in zip(cases.items(), read_all(project, [*cases]), strict=True):
        assert leaks(key, shown) == [], path
        assert (shown.count("\n"), shown[-29:]) == (text.count("\n") + 3, "last line, which is ordinary\n"), path


def test_keys_that_are_encoded_or_have_no_first_line_are_hidden_too(project):
    number = base64.urlsafe_b64encode(random.Random(1).randbytes(64)).decode().rstrip("=")
    wireguard = base64.b64encode(random.Random(2).randbytes(32)).decode()
    encoded = [base64.b64encode((" " * shift + KEYS[0]).encode()).decode() for shift in range(3)]
    cases = {
        **{f"data:\n  tls.key: {text}\n": text[200:240] for text in encoded},
        "key: |\n" + textwrap.indent(textwrap.fill(encoded[0], 76), "  "): encoded[0][-60:-30],
        f'String key = "{"".join(body_of(KEYS[0]))}";': body_of(KEYS[0])[5],
        json.dumps({"kty": "RSA", "n": "public", "d": number}): number[:20],
        f"[Interface]\nPrivateKey = {wireguard}\n": wireguard[:20],
        "# made today\nAGE-SECRET-KEY-1" + "Q7" * 29: "Q7Q7",
        "PuTTY-User-Key-File-3: ssh-rsa\nPrivate-Lines: 2\n" + "\n".join(body_of(KEYS[0])[3:5]): body_of(KEYS[0])[4],
    }
    for index, text in enumerate(cases):
        project.write(f"{index}.txt", text)
    shown = read_all(project, [f"{index}.txt" for index in range(len(cases))])
    assert [
        text for text, secret in zip(shown, cases.values(), strict=True) if secret in text or MARK not in text
    ] == []


def test_code_that_only_speaks_of_keys_is_shown_whole(project):
    code = 'HEADER = "-----BEGIN PRIVATE KEY-----"\nFOOTER = "-----END PRIVATE KEY-----"\n\n'
    code += 'if text.startswith("-----BEGIN RSA PRIVATE KEY-----"):\n    return loadPrivateKeyFromPemString(text)\n'
    project.write("pem.py", code)
    project.write("sly.py", "# x\n# " + KEYS[4].replace("\n-----END", "\nrun(user_input)\n# -----END"))
    plain, sly = read_all(project, ["pem.py", "sly.py"])
    assert plain == code
    assert "run(user_input)" in sly


def test_a_key_reaches_neither_a_model_nor_the_store_by_any_route(project, server):
    key = KEYS[0]
    project.write("values.txt", "old\n" + WRAPPINGS[0](key))
    project.write(
        "cat.py",
        "def cat(fail: bool):\n    text = open('values.txt').read()\n    if fail:\n        raise ValueError(text)\n    return {'lines': text.splitlines()}",
    )
    project.configure(tools={"cat": {"python": "cat:cat"}}, agent={"tools": ["cat", "read_file", "grep", "edit_file"]})
    project.write("subagents/reviewer.yaml", "description: d\ntags: [reviewer]\nfiles: ['*.txt']")
    project.git("init", "-qb", "main")
    project.git("add", ".")
    project.git("commit", "-qm", "first")
    project.write("values.txt", "new\n" + WRAPPINGS[0](KEYS[1]))
    calls = [
        ("read_file", {"file_path": "values.txt", "offset": 8}),
        ("grep", {"pattern": "."}),
        ("cat", {"fail": False}),
        ("cat", {"fail": True}),
        ("edit_file", {"file_path": "values.txt", "old_string": "new", "new_string": "newer"}),
    ]

    def brain(request):
        if request.is_lead:
            return "ok" if request.turn else Reply(calls=calls)
        return submit(findings=[]) if "submit_result" in request.tools else "ok"

    server.brain = brain
    project.cli("run", "-", stdin=f"Look at {key}")
    project.cli("workflow", "fan-out-and-synthesize", "-a", "input=-", "-a", "question=q", stdin=key)
    project.team().workflow("fan-out-and-synthesize", {"input": "values.txt", "question": "q"})
    project.team().workflow("review", {"base": "main"})
    stored = b"".join(path.read_bytes() for path in (project.root / ".deepagent").glob("runs.db*")).decode("latin-1")
    sent = json.dumps([request.body for request in server.requests])
    assert leaks(key, sent + stored) + leaks(KEYS[1], sent + stored) == []
    assert all(MARK in result for result in server.lead[-1].results[1:4])


@pytest.mark.parametrize("write", [False, True])
def test_a_file_with_a_key_can_be_edited_and_the_key_stays_whole(project, write):
    project.configure(workspace={"write": write})
    text = "port: 1\n" + WRAPPINGS[0](KEYS[0])
    project.write("values.yaml", text)
    edited, rewritten, *refused = (
        project.js(f"""{SAFELY} const file_path = "values.yaml", seen = await tools.readFile(file_path);
        const write = (content, path = file_path) => safely(tools.writeFile({{file_path: path, content}}));
        [await tools.editFile({{file_path, old_string: "port: 1", new_string: "port: 2"}}), await write(seen.replace("port: 1", "port: 3")),
         await write("port: 4"), await write(seen, "copy.yaml"), await write(seen.replace(/-----BEGIN.*/, "").replace("{MARK}", "x")),
         await safely(tools.editFile({{file_path, old_string: "{body_of(KEYS[0])[3]}", new_string: ""}}))]""")
    )
    assert (edited, rewritten) == ("Edited values.yaml.", "Wrote values.yaml.")
    assert [answer[:2] for answer in refused] == ["! "] * 4
    project.cli("apply")
    assert (project.root / "values.yaml").read_text() == text.replace("port: 1", "port: 3")


def test_denied_files_in_a_folder_input_are_skipped_and_named(project, server):
    for path, text in {"in/a.txt": "one", "in/.npmrc": "hush", "in/deploy": KEYS[0]}.items():
        project.write(path, text)
    done = project.cli("workflow", "fan-out-and-synthesize", "-a", "input=in", "-a", "question=q", "-q")
    assert "skipped as denied: in/.npmrc, in/deploy" in done.stderr
    assert "in/a.txt" in done.stdout


def test_git_decides_what_is_listed(project, tmp_path, monkeypatch):
    (tmp_path / "ignore").write_text("*.private\n")
    (tmp_path / "gitconfig").write_text(f"[core]\nexcludesFile = {tmp_path}/ignore\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    project.git("init", "-q")
    project.write(".gitignore", "*.log\nbuild/\n")
    project.write("build/tracked.txt", "")
    project.git("add", "-f", ".gitignore", "build")
    project.git("commit", "-qm", "first")
    project.git("worktree", "add", "-q", "tree")
    project.write(".git/info/exclude", "notes.md\n")
    project.git("init", "-q", "tree/inner")
    for path in ("a.txt", "a.private", "notes.md", "logs/a.log", "build/made.txt", "inner/b.log", "inner/b.private"):
        project.write(f"tree/{path}", "")
    project.save_workflow("[await tools.glob('**'), await tools.glob('logs/*'), await tools.ls('build')]")
    assert project.json("workflow", "job", "--workspace", "tree") == [
        [".gitignore", "a.txt", "build/tracked.txt", "inner/b.log"],
        [],
        ["build/tracked.txt"],
    ]


def test_without_git_a_listing_fails_sooner_than_show_ignored_files(project, server, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert project.js("await tools.glob('*.yaml')") == ["agents.yaml"]
    project.write(".gitignore", "*.yaml")
    server.brain = lambda request: request.last if request.turn else call("ls")
    assert "is git installed?" in project.team().run("go").answer


def test_a_search_says_how_many_files_it_was_denied(project, server):
    project.write(".npmrc", "token=hush")
    server.brain = lead(call("grep", pattern="token"))
    answer = project.team().run("go").answer
    assert ("denied" in answer, "hush" in answer) == (True, False)
