"""Full-text search over the documents beside this file."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path


def search(query: str) -> list[dict[str, str]]:
    """Find the passages of the library that best match some keywords."""
    words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE passages USING fts5(source, text, tokenize=porter)")
        for path in (Path(__file__).parent / "documents").glob("*.md"):
            passages = path.read_text(encoding="utf-8").strip().split("\n\n")[1:]
            index.executemany("INSERT INTO passages VALUES (?, ?)", [(path.name, text) for text in passages])
        rows = index.execute("SELECT * FROM passages(?) ORDER BY rank LIMIT 3", [words or '""'])
        return [{"source": source, "text": text} for source, text in rows]
