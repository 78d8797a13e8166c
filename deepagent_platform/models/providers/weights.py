"""Gets an embedded model's files, quantizes them once, and loads them."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from deepagent_platform.config.providers import EMBEDDED
from deepagent_platform.errors import RunStopped, describe, require
from deepagent_platform.util.text import digest, one_line
from deepagent_platform.util.threads import raise_if_abandoned

_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"],
    "ignore_patterns": ["*/*"],
}
_GB = 10**9
_DEFAULT_MODEL_BYTES = 6_150_000_000
# Smaller models lose too much at 4 bits.
_LARGEST_AT_8_BITS = 4 * _GB
# Memory for each byte of the files that the step reads, as measured on the default model.
_TO_QUANTIZE, _TO_RUN = 1.3, 2.6
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def load(name: str, root: Path, tell: Callable[[str], None]) -> Any:
    """A mistral.rs runner for a hub id, or a folder relative to `root`. It blocks."""
    os.environ.setdefault("RUST_LOG", "off")
    mistralrs = require("mistralrs", "local")
    folder = root / Path(name).expanduser()
    is_folder = folder.is_dir()
    identity = [(str(file), file.stat().st_mtime) for file in sorted(folder.iterdir())] if is_folder else name
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deepagent"
    saved = cache / f"{Path(name).name}-{digest([identity, getattr(mistralrs, '__version__', '')])[:8]}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(f"{saved}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                tell(f"waiting for another process, which is preparing {name}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not saved.is_dir():
                source = folder if is_folder else _download(name, tell)
                _need_memory(_bytes_of(source, "*.safetensors") * _TO_QUANTIZE)
                tell(f"quantizing {name}; this happens once")
                _quantize(source, saved)
        _need_memory(_bytes_of(saved, "*.uqff") * _TO_RUN)
        tell(f"loading {name}")
        shards = sorted(file.name for file in saved.glob("*.uqff"))
        # In 16 bits, the scores of two answers are often rounded to the same, and the first then wins.
        model = mistralrs.Which.Plain(model_id=str(saved), from_uqff=shards, dtype=mistralrs.ModelDType.F32)
        # On a CPU the engine never evicts a cached prefix, so each request would keep some 35 MB (mistral.rs#1961).
        return mistralrs.Runner(model, prefix_cache_n=0)
    except Exception as error:  # the hub's client and the engine raise many kinds
        cause = str(error) if isinstance(error, RunStopped) else describe(error).splitlines()[0]
        raise RunStopped(f"cannot load the embedded model {name}: {cause}") from error


def _bytes_of(folder: Path, pattern: str) -> int:
    return sum(file.stat().st_size for file in folder.glob(pattern))


def _free_memory() -> int:
    memory = require("psutil", "local").virtual_memory()
    # macOS makes room by compressing, so what it calls available says little.
    limits: list[int] = [memory.available if sys.platform == "linux" else memory.total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _need_memory(needed: float) -> None:
    if needed > (free := _free_memory()):
        raise RunStopped(
            f"it needs {needed / _GB:.1f} GB of memory, and {free / _GB:.1f} GB are free; "
            "close other programs, or set a provider's key to use a hosted model"
        )


def _download(name: str, tell: Callable[[str], None]) -> Path:
    hub = require("huggingface_hub", "local")
    if f"local:{name}" == EMBEDDED:
        _need_memory(_DEFAULT_MODEL_BYTES * _TO_QUANTIZE)
    tell(f"fetching {name} from huggingface.co")
    return Path(hub.snapshot_download(name, **_FILES))


def _quantize(source: Path, saved: Path) -> None:
    """In a process of its own, which gives all its memory back, and which the system can end without ending the run."""
    partial = Path(f"{saved}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    bits = "Q8_0" if _bytes_of(source, "*.safetensors") <= _LARGEST_AT_8_BITS else "Q4K"
    command = [sys.executable, "-P", str(Path(__file__).with_name("quantize.py")), str(source), str(partial), bits]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as child:
        try:
            said = _errors_of(child)
        finally:
            child.kill()
    if child.returncode:
        shutil.rmtree(partial)
        is_killed = child.returncode == -signal.SIGKILL
        raise RunStopped("the system ended it, most likely for lack of memory" if is_killed else one_line(said, 300))
    partial.rename(saved)


def _errors_of(child: "subprocess.Popen[bytes]") -> str:
    while True:
        raise_if_abandoned()
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=0.2)[1].decode(errors="replace")
