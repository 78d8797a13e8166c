"""A scripted model for the `research` workflow."""

import re

from tests.scripted import call, submit


def researcher(quotes, drafts, follow=()):
    """It notes each of `quotes` for the source that its key names."""

    def brain(request):
        fields = request.tools["submit_result"]["properties"]
        if "steps" in fields:
            has_query = "query" in fields["steps"]["items"]["properties"]
            return submit(steps=[{"question": "How long?", **({"query": "backups"} if has_query else {})}])
        if "problem" in fields:
            path = re.search(r'file_path="(.*?)"', request.prompt)[1]
            has_seen = "iVBOR" in str(request.body)
            seen = {"facts": ["It rises"], "problem": ""} if has_seen else {"facts": [], "problem": "I got none"}
            return submit(**seen) if request.turn else call("read_file", file_path=path)
        if "paragraphs" in fields:
            numbers = [*map(int, re.findall(r"(?m)^\[(\d+)\]", request.prompt))]
            text = drafts[-1 if "earlier draft" in request.prompt else 0]
            return submit(paragraphs=[{"text": text, "notes": numbers}], unanswered=[])
        notes = [
            {"fact": "f", "quote": each} for name in quotes if f"{name}:\n" in request.prompt for each in quotes[name]
        ]
        return submit(notes=notes, **({"follow": [*follow]} if "follow" in fields else {}))

    return brain
