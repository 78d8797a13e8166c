"""A branch under review, and a scripted team that reviews it."""

import re

from tests.scripted import submit

LIBRARY = {
    "shop/__init__.py": "",
    "shop/prices.py": "def total(items, tax):\n    return sum(items) * (1 + tax)\n\n\ndef share(amount, people):\n    return amount / max(1, people)\n",
    "shop/cart.py": "from shop.prices import total\n\n\ndef checkout(items):\n    return total(items, 0.2)\n",
    "shop/names.py": "def tidy(name):\n    return name.strip()\n",
    "shop/greet.py": "from shop.names import tidy\n\n\ndef greet(name):\n    return 'Hi ' + tidy(name)\n",
    ".gitignore": "__pycache__/\n",
}


def finding(evidence, explanation="Injection through name", line=1, severity="high", **more):
    return {"evidence": evidence, "line": line, "explanation": explanation, "severity": severity, **more}


def commit(project, message="A commit", **files):
    for path, text in files.items():
        project.write(path, text)
    project.git("add", "-A")
    project.git("commit", "-qm", message, "--allow-empty")


def branch(project, files=LIBRARY):
    """Commits the project with these files as main, and starts a branch."""
    project.git("init", "-qb", "main")
    commit(project, "First", **files)
    project.git("checkout", "-qb", "topic")


def replace(project, path, old, new):
    text = (project.root / path).read_text()
    assert old in text
    project.write(path, text.replace(old, new))


def role_of(request):
    fields = request.tools["submit_result"]["properties"]
    if "findings" in fields:
        return re.search(r"security faults|wrong result|waste|tests that|breaks elsewhere|$", request.system)[0]
    return next(name for name in ("confirmed", "groups", "reproduced", "done") if name in fields)


class Reviewers:
    """A brain for the starter team. Reviewers report their claims wherever they are shown the claim's `cue`."""

    SECURITY, CORRECTNESS, IMPACT = "security faults", "wrong result", "breaks elsewhere"

    def __init__(self):
        self.claims = []
        self.groups = lambda request: []
        self.others = {}

    def claim(self, role, cue, *arguments, **fields):
        self.claims.append((role, cue, finding(*arguments, **fields)))

    def __call__(self, request):
        role = role_of(request)
        if role in self.others:
            return self.others[role](request)
        if role == "confirmed":
            return submit(reason="I looked", confirmed="Bogus" not in request.prompt)
        if role == "groups":
            return submit(groups=self.groups(request))
        shown = request.prompt[request.prompt.index("Review ") :]
        return submit(findings=[claim for own, cue, claim in self.claims if own == role and cue in shown])


def grouped_by(*words):
    """Puts together the findings that hold words of the same list."""

    def groups(request):
        listed = re.findall(r"(?m)^(\d+)\. (.*)", request.prompt)
        return [[int(number) for number, text in listed if any(word in text for word in own)] for own in words]

    return groups
