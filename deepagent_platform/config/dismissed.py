"""`review-dismissed.yaml`: the findings that a review no longer reports."""

import re
from typing import Annotated

from pydantic import Field

from deepagent_platform.config.document import Document, Node, parse
from deepagent_platform.config.faults import ConfigError, Fault, Place
from deepagent_platform.config.schema import Names, Section
from deepagent_platform.config.shape import check
from deepagent_platform.util.text import nearest

FILE = "review-dismissed.yaml"
FINDING_ID = re.compile(r"f[0-9a-f]{9}(-\d{1,4})?")


class Dismissal(Section):
    """All but the reason is copied from the finding, so that it is known again in other words."""

    reason: str
    file: str = ""
    explanation: str = ""
    evidence: str = ""
    anchors: Annotated[Names, Field(max_length=100)] = ()


def read(start: Place) -> dict[str, Dismissal]:
    """By id. Raises ConfigError with every fault."""
    document = parse(start)
    faults: list[Fault] = list(document.faults)
    entries = {}
    for name, node in document.root.value.items():
        place = document.key_place(name)
        if not FINDING_ID.fullmatch(name):
            faults.append(place.fault(f'"{name}" is no id of a finding; one looks like f3a09c1d27'))
            continue
        fields = node.value if isinstance(node.value, dict) else {"reason": node}
        reason = fields.get("reason")
        if reason is None and (typo := next((key for key in fields if nearest(key, ["reason"])), None)):
            faults.append(document.key_place(name, typo).fault(f'unknown key "{typo}"; did you mean "reason"?'))
            continue
        if reason is None or reason.value is None or not (reason.typed or "").strip():
            faults.append(place.fault(f'say why {name} is dismissed, as in "reason: the input is trusted"'))
            continue
        own = Document(
            start, Node(fields | {"reason": Node(reason.typed, 1, 1)}, node.line, node.column, keys=node.keys)
        )
        entries[name] = check(Dismissal, own, faults)[0]
    if faults:
        raise ConfigError(faults)
    return entries
