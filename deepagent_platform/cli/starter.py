"""Copies what ships with the package into a project: the starter team, a workflow, the editors' schemas."""

import re
from contextlib import suppress
from pathlib import Path

from deepagent_platform.config.sources import STARTER
from deepagent_platform.config.workflows import SHIPPED
from deepagent_platform.errors import UsageError
from deepagent_platform.store.database import STORE_FOLDER, Store
from deepagent_platform.util.text import suggest

_SCHEMAS = f"{STORE_FOLDER}/schemas/"
_SCHEMA_LINE = re.compile(r"(?<=\$schema=)((?:\.\./)*)schemas/")


def copy_starter(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files that it created, and those that were there already."""
    created, kept = [], []
    patterns = ("agents.yaml", "subagents/**/*.*", "prompts/**/*.*", "evals/*.*")
    for source in sorted(path for pattern in patterns for path in STARTER.glob(pattern)):
        target = folder / source.relative_to(STARTER)
        if target.exists() or target.is_symlink() or (target.suffix == ".yaml" and target.with_suffix(".yml").exists()):
            kept.append(target)
        else:
            _create(target, _SCHEMA_LINE.sub(rf"\1{_SCHEMAS}", source.read_text("utf-8")))
            created.append(target)
    _write_schemas(folder)
    return created, kept


def ignore_dotenv(folder: Path) -> bool:
    """Keys go in `.env`, so git must not take it. False if `.gitignore` names it already, or is a link."""
    path = folder / ".gitignore"
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    if path.is_symlink() or re.search(r"(?m)^/?\*?\.env\*?\s*$", text):
        return False
    with path.open("a", encoding="utf-8") as file:
        file.write(("\n" if text and not text.endswith("\n") else "") + "/.env\n")
    return True


def refresh_schemas(config: Path) -> None:
    """Keep the schemas that a config points editors at. Git ignores them, so a new clone has none."""
    with suppress(OSError), config.open(errors="replace") as file:  # a checkout may be read-only
        if _SCHEMAS in file.readline(200):
            _write_schemas(config.parent)


def _write_schemas(root: Path) -> None:
    Store(root).make_folder()
    (root / _SCHEMAS).mkdir(exist_ok=True)
    for source in STARTER.glob("schemas/*.json"):
        target, schema = root / _SCHEMAS / source.name, source.read_bytes()
        # A pull request could make it a link to any file.
        if not target.resolve().is_relative_to(root.resolve() / _SCHEMAS):
            continue
        if not target.exists() or target.read_bytes() != schema:
            target.write_bytes(schema)


def eject_workflow(name: str, root: Path) -> Path:
    folder = STARTER / "workflows"
    shipped = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.js")}
    name = name.removesuffix(".js")
    if name not in shipped:
        raise UsageError(f'no shipped workflow is named "{name}"{suggest(name, shipped)}')
    target = root / "workflows" / f"{name}.js"
    if target.exists() or target.is_symlink():
        raise UsageError(f"{target} exists; move it away to get a new copy")
    # It goes on importing the shipped modules, whatever the project has under the same names.
    beside = f"{SHIPPED}{name.rpartition('/')[0]}/".replace("//", "/")
    _create(target, shipped[name].read_text("utf-8").replace('from "./', f'from "{beside}'))
    return target


def _create(target: Path, text: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("x", encoding="utf-8") as file:
        file.write(text)
