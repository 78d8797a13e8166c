"""PDFs, notebooks and images as text, with the pictures that belong at places in it."""

import base64
import io
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.tools.images import MOST_IN_A_RESULT, image_block, text_block
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.disk import decode
from deepagent_platform.workspace.private_keys import hide_keys

MAX_BYTES = 50 * 2**20
MAX_PAGES = 5000
PAGE_CHARACTERS = 20_000
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_PAGE_PIXELS = 1400
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# PDFium takes one call at a time in a process.
_PDFIUM = threading.Lock()

Picture = Callable[[], str]
"""Gives an image in base64."""


@dataclass
class Document:
    parts: list[str] = field(default_factory=list)
    pictures: dict[int, Picture] = field(default_factory=dict)
    """By the position in the text of the line that stands for each."""
    size: int = 0

    @property
    def text(self) -> str:
        return "\n".join(self.parts)

    def add(self, text: str, picture: Picture | None = None) -> "Document":
        if picture:
            self.pictures[self.size] = picture
        self.parts.append(text := hide_keys(text))
        self.size += len(text) + 1
        return self

    def end_of_pictures(self, start: int) -> int:
        """How far a page from `start` may go, to hold no more pictures than one result takes."""
        later = [position for position in self.pictures if position >= start]
        return later[MOST_IN_A_RESULT] if len(later) > MOST_IN_A_RESULT else self.size

    def blocks(self, shown: str, start: int, end: int) -> list[dict[str, Any]]:
        pictures = [picture for position, picture in self.pictures.items() if start <= position < end]
        return [text_block(shown), *(image_block(picture()) for picture in pictures)]


def is_pdf(path: str) -> bool:
    return path.lower().endswith(".pdf")


def is_document(path: str) -> bool:
    return path.lower().endswith((".pdf", ".ipynb", *IMAGES))


def document_of(data: bytes, name: str) -> Document:
    """By the ending of its name; any other file is text. It blocks, and raises ToolError."""
    if is_document(name) and len(data) > MAX_BYTES:
        raise ToolError(f"{name} is past the limit of {MAX_BYTES:,} bytes")
    if is_pdf(name):
        return _pdf(data, name)
    if name.lower().endswith(IMAGES):
        return Document().add(f"[{name} is a picture]", lambda: base64.b64encode(data).decode())
    text = decode(data, name)
    return (name.lower().endswith(".ipynb") and _notebook(text)) or Document().add(text)


def page_of(document: Document, offset: int) -> Any:
    """What a model gets from a character on: text, or content blocks if there are pictures."""
    text = document.text
    end = min(offset + PAGE_CHARACTERS, document.end_of_pictures(offset))
    if end < len(text) and (line_end := text.rfind("\n", (offset + end) // 2, end) + 1):
        end = line_end
    shown = text[offset:end] or ("(no text past that offset)" if offset else "(empty)")
    if end < len(text):
        shown += f"\n[{len(text) - end:,} more characters; read on with offset={end}]"
    blocks = document.blocks(shown, offset, end)
    return blocks if len(blocks) > 1 else shown


@lru_cache(maxsize=4)
def _pdf(data: bytes, name: str) -> Document:
    import pypdfium2

    document = Document()
    try:
        with _PDFIUM, pypdfium2.PdfDocument(data) as pdf:
            if len(pdf) > MAX_PAGES:
                raise ToolError(f"{name} has {len(pdf):,} pages; the limit is {MAX_PAGES:,}")
            for number, page in enumerate(pdf, 1):
                raise_if_abandoned()
                text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "").strip()
                images = page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])
                sides = [image.get_bounds() for image in images]
                area = sum((right - left) * (top - bottom) for left, bottom, right, top in sides)
                # A logo is not worth a picture of the page.
                if text and area < page.get_width() * page.get_height() / 10:
                    document.add(f"[page {number} of {len(pdf)}]")
                else:
                    kind = "has a picture" if text else "is a picture"
                    document.add(f"[page {number} of {len(pdf)} {kind}]", partial(_drawn, data, number - 1))
                if text:
                    document.add(text)
                page.close()
    except pypdfium2.PdfiumError as error:
        raise ToolError(f"{name} cannot be read as a PDF: {error}") from None
    return document


def _drawn(data: bytes, index: int) -> str:
    import pypdfium2

    with _PDFIUM, pypdfium2.PdfDocument(data) as pdf:
        page = pdf[index]
        bitmap = page.render(scale=_PAGE_PIXELS / max(page.get_size()))
        bitmap.to_pil().save(output := io.BytesIO(), "png", compress_level=1)
        bitmap.close()
    return base64.b64encode(output.getvalue()).decode()


def _notebook(text: str) -> Document | None:
    """None for a damaged one, which is of most use as it is."""
    document = Document().add("[a notebook; add #raw to its path for the JSON, which is what an edit changes]")
    try:
        for number, cell in enumerate(json.loads(text)["cells"], 1):
            document.add(f"[cell {number}, {cell['cell_type']}]").add("".join(cell["source"]))
            for output in cell.get("outputs", ()):
                data = output.get("data", {})
                if image := data.get("image/png") or data.get("image/jpeg"):
                    document.add(f"[output of cell {number} is a picture]", partial("".join, image))
                    continue
                plain = output.get("text") or data.get("text/plain") or "\n".join(output.get("traceback", ()))
                document.add(f"[output of cell {number}]")
                document.add(_COLOURS.sub("", "".join(plain)).rstrip() or f"[not shown: {', '.join(data)}]")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return document
