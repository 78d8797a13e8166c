"""How well the starter team's security reviewer finds planted faults: python -m benchmarks.review_quality --model M.

It calls the real model that you name, so a hosted one costs money. A file counts as flagged if it has any finding.
"""

import argparse
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from deepagent_platform import Unfinished, load
from deepagent_platform.config.providers import EMBEDDED
from tests.project import DEEPAGENT

HERE = Path(__file__).parent


def plant(root):
    """Write the cases under neutral names, and return the faulty ones."""
    pairs = yaml.safe_load((HERE / "review_cases.yaml").read_text())
    cases = [(pair[half], half == "faulty") for pair in pairs for half in ("faulty", "safe")]
    random.Random(1).shuffle(cases)
    (root / "cases").mkdir()
    for number, (code, _) in enumerate(cases):
        (root / f"cases/m{number}.py").write_text(code)
    return {f"cases/m{number}.py" for number, (_, is_faulty) in enumerate(cases) if is_faulty}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=EMBEDDED)
    parser.add_argument("--base-url", help="the address of a compatible server")
    options = parser.parse_args()
    # One answer about all the files needs more room than the embedded model's default.
    params = {"max_tokens": 3000} if options.model.startswith("local:") else {}
    model = {"model": options.model, "base_url": options.base_url, "params": params}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        subprocess.run([DEEPAGENT, "init", root], check=True, capture_output=True)
        shutil.copy(HERE / "one-agent.js", root / "workflows")
        faulty = plant(root)
        team = load(root, workspace=root, model="tested", settings={"models": {"tested": model}})
        review = {"paths": ["cases"], "reviewers": ["security"]}
        setups = {
            "one agent alone": ("one-agent", {}),
            "fan-out": ("review", review | {"verify": False}),
            "fan-out, verified": ("review", review),
        }
        print(
            "| set-up | flagged | precision | recall | tokens | failed tasks |\n| --- | --- | --- | --- | --- | --- |"
        )
        for name, (workflow, args) in setups.items():
            try:
                # With the cache, verification is judged on the very findings that the plain fan-out made.
                outcome = team.workflow(workflow, args, cache=True)
            except Unfinished as unfinished:
                outcome = unfinished.outcome
            flagged = {finding["file"] for finding in (outcome.answer or {}).get("findings", ())}
            right, totals = len(flagged & faulty), outcome.totals
            precision = f"{right / len(flagged):.2f}" if flagged else "none"
            tokens = totals.tokens + totals.saved_tokens
            print(
                f"| {name} | {len(flagged)} | {precision} | {right / len(faulty):.2f} | {tokens:,} | {totals.failed} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
