"""Images on their way to a model. A tool gives them as LangChain's content blocks, which are plain JSON."""

import base64
import io
import math
import warnings
from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.util.text import as_text, digest

MOST_IN_A_RESULT = 5
# Providers scale larger ones down themselves, or refuse them.
_LONGEST_SIDE, _MOST_PIXELS, _MOST_BYTES = 1568, 1_150_000, 700_000
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")

Block = dict[str, Any]


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def image_block(encoded: str) -> Block:
    return {"type": "image", "base64": encoded}


def _is_image(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in ("image", "image_url") and bool(_encoded(block))


def _encoded(block: Block) -> str | None:
    """In any of the spellings of LangChain, MCP, Anthropic and OpenAI. An address is never fetched."""
    inner = block.get("source") or block.get("image_url") or block
    inner = inner if isinstance(inner, dict) else {"url": inner}
    if str(inner.get("url")).startswith("data:"):
        return str(inner["url"].partition(",")[2])
    return next((inner[key] for key in ("base64", "data") if isinstance(inner.get(key), str)), None)


def has_images(value: Any) -> bool:
    return any(map(_is_image, value)) if isinstance(value, list) else _is_image(value)


def separated(value: Any) -> tuple[str, list[str]]:
    """The text of some blocks, which names each image by a fingerprint, and the images as data URLs. It blocks."""
    texts: list[str] = []
    images: list[str] = []
    for block in value if isinstance(value, list) else [value]:
        if not _is_image(block):
            is_text = isinstance(block, dict) and block.get("type") == "text"
            texts.append(as_text(block.get("text", "") if is_text else block))
        elif len(images) == MOST_IN_A_RESULT:
            texts.append(f"[an image that is not shown, since at most {MOST_IN_A_RESULT} are at once]")
        else:
            try:
                data = base64.b64decode(_encoded(block) or "")
                images.append(_for_a_model(data))
                texts.append(f"[image {digest(data)[:8]}]")
            except (ToolError, ValueError) as error:
                texts.append(f"[an image that is not shown: {error}]")
    return "\n".join(texts), images


def _for_a_model(data: bytes) -> str:
    """Always drawn anew: one damaged image in a conversation would get every later request refused."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=_FORMATS))
        scale = min(1, _LONGEST_SIDE / max(image.size), math.sqrt(_MOST_PIXELS / math.prod(image.size)))
        size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        image = image.convert("RGBA").resize(size, Image.Resampling.LANCZOS)
    except UnidentifiedImageError:
        raise ToolError(f"it is not one of {', '.join(_FORMATS)}") from None
    except Exception as error:  # a damaged file makes Pillow raise any kind
        raise ToolError(f"it cannot be read ({error})") from None
    flat = Image.alpha_composite(Image.new("RGBA", size, "white"), image).convert("RGB")
    for kind in ("png", "jpeg"):
        flat.save(output := io.BytesIO(), kind, quality=80)
        if output.tell() <= _MOST_BYTES:
            break
    return f"data:image/{kind};base64,{base64.b64encode(output.getvalue()).decode()}"
