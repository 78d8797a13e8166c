"""How well a model labels a sample of a labelled table: through `classify-and-act`, or through `map` with `--pack`."""

import argparse
import csv
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import measure
from tests.project import DEEPAGENT, REPOSITORY

parser = argparse.ArgumentParser(prog="python -m benchmarks.sorting", description=__doc__)
parser.add_argument("table", type=Path, help="a CSV with the columns text and category, such as BANKING77's test set")
parser.add_argument("--model", default="auto")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--categories", type=int, default=6)
parser.add_argument("--each", type=int, default=10, help="texts from each category")
parser.add_argument("--pack", type=int, help="rows in one request")
options = parser.parse_args()

texts, chance = defaultdict(list), random.Random(options.seed)
with options.table.open(newline="") as table:
    for row in csv.DictReader(table):
        texts[row["category"]].append(row["text"].strip())
labels = chance.sample(sorted(texts), options.categories)
sample = [(text, label) for label in labels for text in chance.sample(texts[label], options.each)]
chance.shuffle(sample)

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "texts.txt").write_text("".join(f"{' '.join(text.split())}\n" for text, _ in sample))
    common = ["--model", options.model, "--workspace", folder]
    if options.pack:
        job = [f"{folder}/texts.txt", "What is the item about?", f"--column=topic={','.join(labels)}", "--no-reuse"]
        measured = measure([DEEPAGENT, "map", *job, f"--pack={options.pack}", *common], REPOSITORY)
        given = [row["topic"] for row in csv.DictReader(measured.out.splitlines())]
    else:
        arguments = ["input=texts.txt", f"labels={','.join(labels)}", "act=false", "format=json"]
        command = [DEEPAGENT, "workflow", "classify-and-act", *common, *(f"--arg={each}" for each in arguments)]
        measured = measure(command, REPOSITORY)
        given = [result["label"] for result in json.loads(measured.out)["results"]]

wrong = [(text, label, guess) for (text, label), guess in zip(sample, given, strict=True) if guess != label]
for text, label, guess in wrong:
    print(f"{guess}, not {label}: {text}")
print(f"labels: {', '.join(labels)}")
print(f"{len(sample) - len(wrong)} of {len(sample)} right, {measured.seconds:.0f} s, {measured.megabytes:.0f} MB")
