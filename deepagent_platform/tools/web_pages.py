"""A page's main text, as Markdown."""

from deepagent_platform.errors import ToolError, require

MAX_HTML_BYTES = 5 * 2**20


def markdown_of(html: str | bytes, url: str) -> str:
    trafilatura = require("trafilatura", "web")
    if len(html) > MAX_HTML_BYTES:
        raise ToolError(f"{url} is past the limit of {MAX_HTML_BYTES:,} bytes for a page")
    if (tree := trafilatura.load_html(html)) is None:
        raise ToolError(f"{url} has no text that can be read as HTML")
    tree.make_links_absolute(url, handle_failures="ignore")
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
