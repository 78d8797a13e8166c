"""A page's main text, as Markdown."""

import copy
import warnings
from typing import Any

from deepagent_platform.errors import ToolError, require

MAX_HTML_BYTES = 5 * 2**20
_TALLEST_CELL = 100


def _keep_notes(tree: Any) -> None:
    """Documentation puts warnings and footnotes in `aside`, which would be taken for a side bar."""
    within = "//*[self::main or self::article or @role='main']"
    for element in tree.xpath(f"{within}//*[self::aside or self::figure or self::figcaption]"):
        has_blocks = element.xpath(".//*[self::p or self::ul or self::ol or self::table or self::img or self::pre]")
        element.tag = "div" if has_blocks else "p"
        element.attrib.clear()


def _repeat_tall_cells(table: Any) -> None:
    """Markdown has no cell that spans rows."""
    rows = table.xpath("tr | */tr")
    for number, row in enumerate(rows):
        for position, cell in enumerate(row):
            if (span := cell.get("rowspan", "")).isdecimal() and int(span[:4]) > 1 and rows[number + 1 : number + 2]:
                del cell.attrib["rowspan"]
                rows[number + 1].insert(position, below := copy.deepcopy(cell))
                below.set("rowspan", str(min(int(span[:4]), _TALLEST_CELL) - 1))


def markdown_of(html: str | bytes, url: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # of a proxy library that it does not need here
        trafilatura = require("trafilatura", "web")
    if len(html) > MAX_HTML_BYTES:
        raise ToolError(f"{url} is past the limit of {MAX_HTML_BYTES:,} bytes for a page")
    if (tree := trafilatura.load_html(html)) is None:
        raise ToolError(f"{url} has no text that can be read as HTML")
    tree.make_links_absolute(url, handle_failures="ignore")
    _keep_notes(tree)
    for table in tree.iter("table"):
        _repeat_tall_cells(table)
    title = " ".join((tree.findtext(".//title") or "").split())
    options = {"include_links": True, "include_images": True, "include_tables": True, "favor_recall": True}
    text = trafilatura.extract(tree, url=url, output_format="markdown", **options) or ""
    # On a page that is only a list of links, the main text comes without them.
    if "](" not in text:
        links = {link.get("href"): " ".join(link.text_content().split()) for link in tree.iterfind(".//a[@href]")}
        listed = [f"- [{words}]({href})" for href, words in links.items() if href.startswith("http")]
        text += "\n\nLinks:\n" + "\n".join(listed) if listed else ""
    if not text.strip():
        raise ToolError(f"{url} has no text; it may need JavaScript, which is not run")
    return text.strip() if title in text[:500] else f"# {title}\n\n{text.strip()}"
