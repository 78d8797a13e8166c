"""Gets an embedded model's files, quantizes them once, and loads them."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from deepagent_platform.errors import RunStopped, describe, require
from deepagent_platform.util.text import digest

_QUANTIZATION = "Q8_0"
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"],
    "ignore_patterns": ["*/*"],
}


def load(name: str, root: Path, tell: Callable[[str], None]) -> Any:
    """A mistral.rs runner for a hub id, or a folder relative to `root`. It blocks."""
    os.environ.setdefault("RUST_LOG", "off")
    mistralrs = require("mistralrs", "local")
    folder = root / Path(name).expanduser()
    is_folder = folder.is_dir()
    identity = [(str(file), file.stat().st_mtime) for file in sorted(folder.iterdir())] if is_folder else name
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deepagent"
    saved = cache / f"{Path(name).name}-{digest([identity, _QUANTIZATION, getattr(mistralrs, '__version__', '')])[:8]}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(f"{saved}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                tell(f"waiting for another process, which is preparing {name}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not saved.is_dir():
                source = str(folder) if is_folder else _download(name, tell)
                tell(f"quantizing {name}; this happens once")
                _quantize(mistralrs, source, saved)
        tell(f"loading {name}")
        shards = sorted(file.name for file in saved.glob("*.uqff"))
        return mistralrs.Runner(mistralrs.Which.Plain(model_id=str(saved), from_uqff=shards), prefix_cache_n=2)
    except Exception as error:  # the hub's client and the engine raise many kinds
        raise RunStopped(f"cannot load the embedded model {name}: {describe(error).splitlines()[0]}") from error


def _download(name: str, tell: Callable[[str], None]) -> str:
    hub = require("huggingface_hub", "local")
    tell(f"fetching {name} from huggingface.co")
    return str(hub.snapshot_download(name, **_FILES))


def _quantize(mistralrs: Any, source: str, saved: Path) -> None:
    partial = Path(f"{saved}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    mistralrs.Runner(
        mistralrs.Which.Plain(model_id=source, write_uqff=str(partial / "model.uqff")), in_situ_quant=_QUANTIZATION
    )
    partial.rename(saved)
