"""Reads case files, finding all their faults in one pass."""

import os
import posixpath
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deepagent_platform.config import result_schema
from deepagent_platform.config.case_schema import Case, CaseFile, Expectation
from deepagent_platform.config.document import KeyPath, parse
from deepagent_platform.config.faults import ConfigError, Fault, Place, shown
from deepagent_platform.config.prompts import Prompts
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import RESERVED_TOOLS, WEB_FETCH, WORKSPACE_TOOLS
from deepagent_platform.config.shape import check
from deepagent_platform.config.sources import Sources
from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.tools.skills import SKILL
from deepagent_platform.util.text import as_text, count, digest, suggest

FOLDER = "evals"
RECORDINGS = "recordings"
MAX_ROWS = 20_000
# The folder may also hold workspaces, and the files of other tools.
_IS_A_CASE_FILE = re.compile(r"""^\{?["']?(cases?|subagent|workflow)["']?\s*:""", re.MULTILINE)
_TEMPLATED = ("input", "context", "files", "before", "edits", "expect")


@dataclass(eq=False)
class Sample:
    """What is run once: a case, or one row of its dataset."""

    spec: Case
    slug: str
    """The name of its recording."""
    row: str = ""


@dataclass(eq=False)
class LoadedCase:
    spec: Case
    place: Place
    subagent: str | None
    workflow: str | None
    recordings: Path
    """The folder that its file's recordings are in."""
    samples: list[Sample] = field(default_factory=list)

    @property
    def folder(self) -> Path | None:
        return (self.place.path.parent / self.spec.workspace).resolve() if self.spec.workspace else None

    @property
    def title(self) -> str:
        return f"{self.place}: {self.spec.name}"

    def answers_to(self, word: str) -> bool:
        return word.lower() in self.spec.name.lower() or word in (
            *self.spec.tags,
            self.subagent,
            self.workflow,
            self.place.path.stem,
        )


def slug_of(name: str) -> str:
    """Fit for a file's name on any system."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return slug if slug and len(slug) <= 60 and name.isascii() else f"{slug[:50]}-{digest(name)[:8]}".lstrip("-")


def recordings_of(path: Path, root: Path) -> Path:
    top = root / FOLDER if path.is_relative_to(root / FOLDER) else path.parent
    return top / RECORDINGS / ".".join(path.relative_to(top).with_suffix("").parts)


def load_cases(registry: Registry, paths: Sequence[Path] = ()) -> list[LoadedCase]:
    """Those in the files and folders, by default in `evals/`. Raises ConfigError with every fault."""
    sources = Sources()
    faults: list[Fault] = []
    cases = []
    for path in _case_files(paths or [registry.root / FOLDER], are_named=bool(paths)):
        try:
            cases += _Reader(sources.read(path), registry, sources, faults).cases()
        except ConfigError as error:
            faults += error.faults
    if faults:
        raise ConfigError(faults)
    return cases


def _case_files(paths: Sequence[Path], *, are_named: bool) -> list[Path]:
    found = []
    for path in (Path(os.path.abspath(path)) for path in paths):
        if path.is_file():
            found.append(path)
        elif are_named and not path.is_dir():
            raise UsageError(f"no file or folder {shown(path)}")
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if name != RECORDINGS and not name.startswith("."))
            files = [Path(folder, name) for name in sorted(names) if re.fullmatch(r"(?i)[^.].*\.ya?ml", name)]
            found += filter(_is_a_case_file, files)
    return list(dict.fromkeys(found))


def _is_a_case_file(path: Path) -> bool:
    """One that cannot be read counts, so that it is reported."""
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError:
        return True
    return bool(_IS_A_CASE_FILE.search(text.replace("\0", "").lstrip("\ufffd")))


class _Reader:
    def __init__(self, start: Place, registry: Registry, sources: Sources, faults: list[Fault]) -> None:
        self._document, self._registry, self._faults = parse(start), registry, faults
        self._prompts = Prompts(sources, registry.root / "prompts")
        self._file, self._dropped = check(CaseFile, self._document, faults)

    def _report(self, path: KeyPath, problem: str) -> None:
        self._faults.append(self._document.place(*path).fault(problem))

    @contextmanager
    def _reporting(self, *path: str | int) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._faults += error.faults
        except (ToolError, UsageError, ValueError, re.error) as error:
            self._report(path, str(error))

    def cases(self) -> list[LoadedCase]:
        file, registry = self._file, self._registry
        if file.subagent and file.workflow:
            self._report(("workflow",), 'give either "subagent" or "workflow", not both')
        for key, name, known in (
            ("subagent", file.subagent, registry.subagents),
            ("workflow", file.workflow, registry.workflows),
        ):
            if name is not None and name not in known:
                self._report((key,), f'unknown {key} "{name}"{suggest(name, known)}')
        if not (file.cases or self._dropped):
            self._report(("cases",), 'this file has no "cases"')
        cases, names = [], set()
        recordings = recordings_of(self._document.start.path, registry.root)
        for index, spec in enumerate(file.cases):
            at: KeyPath = ("cases", index)
            if any(path[:2] == at for path in self._dropped):
                continue
            if slug_of(spec.name) in names:
                self._report((*at, "name"), f'another case in this file is named "{spec.name}", or nearly; rename one')
            names.add(slug_of(spec.name))
            case = LoadedCase(spec, self._document.place(*at), file.subagent, file.workflow, recordings)
            self._check_keys(case, at)
            with self._reporting(*at, "dataset"):
                case.samples = self._rows(spec, at) if spec.dataset else [Sample(spec, slug_of(spec.name))]
            for sample in case.samples:
                before = len(self._faults)
                self._check_values(sample.spec, at)
                if len(self._faults) == before:
                    self._check_edits(sample.spec, case.folder, at)
                if len(self._faults) > before:
                    break
            cases.append(case)
        return cases

    def _check_keys(self, case: LoadedCase, at: KeyPath) -> None:
        spec = case.spec
        if not spec.expect:
            self._report(at, f'the case "{spec.name}" has nothing to "expect", so it could never fail')
        for key in spec.model_fields_set & {"where", "sample", "seed"} if not spec.dataset else ():
            self._report((*at, key), f'"{key}" goes with "dataset"')
        for key in spec.model_fields_set & {"context", "response_schema"} if not case.subagent else ():
            self._report((*at, key), f'"{key}" is only for a subagent\'s cases')
        if spec.response_schema is not None:
            with self._reporting(*at, "response_schema"):
                result_schema.validator(spec.response_schema)
        if folder := case.folder:
            if not folder.is_dir():
                self._report((*at, "workspace"), f'no folder "{spec.workspace}" beside this file')
            elif not any(folder.is_relative_to(top.resolve()) for top in (self._registry.root, case.place.path.parent)):
                self._report((*at, "workspace"), "this folder is outside the project; copy it in")

    def _check_values(self, spec: Case, at: KeyPath) -> None:
        workflow = self._registry.workflows.get(self._file.workflow or "")
        if self._file.workflow is None and not (isinstance(spec.input, str) and spec.input.strip()):
            self._report((*at, "input"), '"input" should be the text that the agent is given')
        elif workflow and isinstance(spec.input, str):
            self._report((*at, "input"), f'"input" should be the arguments of {workflow.signature}, as "name: value"')
        elif workflow:
            with self._reporting(*at, "input"):
                bound = workflow.bind(spec.input if isinstance(spec.input, dict) else {})
                for name in bound.get("reviewers", ()) if workflow.name == "review" else ():
                    if name not in self._registry.subagents:
                        raise ValueError(f'unknown subagent "{name}"{suggest(str(name), self._registry.subagents)}')
        paths: dict[KeyPath, str] = {
            **{("files", path): path for path in spec.files},
            **{("before", path): path for path in spec.before or ()},
            **{("edits", index, "file"): edit.file for index, edit in enumerate(spec.edits)},
        }
        for keys, path in paths.items():
            parts = posixpath.normpath(path).split("/")
            if parts[0] in ("", ".", "..") or ".git" in map(str.lower, parts) or "\0" in path:
                self._report((*at, *keys), f'"{path}" should be a path inside the workspace, such as src/app.py')
        for index, expectation in enumerate(spec.expect):
            self._check_expectation(expectation, (*at, "expect", index))
            known = [*map(posixpath.normpath, (*spec.files, *(spec.before or ())))]
            file = expectation.finding and posixpath.normpath(expectation.finding.file)
            if file and known and not spec.workspace and file not in known:
                self._report((*at, "expect", index, "finding"), f'the case has no file "{file}"{suggest(file, known)}')

    def _check_edits(self, spec: Case, folder: Path | None, at: KeyPath) -> None:
        texts = dict(spec.files)
        for index, edit in enumerate(spec.edits):
            if edit.file not in texts and folder and (folder / edit.file).is_file():
                texts[edit.file] = (folder / edit.file).read_text("utf-8", "replace")
            if edit.file not in texts:
                self._report((*at, "edits", index, "file"), f'the case has no file "{edit.file}"')
            elif (times := texts[edit.file].count(edit.old)) != 1:
                problem = f"{edit.file} has this text {count(times, 'time')}; give text that it has exactly once"
                self._report((*at, "edits", index, "old"), problem)
            else:
                texts[edit.file] = texts[edit.file].replace(edit.old, edit.new)

    def _check_expectation(self, expected: Expectation, at: KeyPath) -> None:
        registry = self._registry
        if expected.matches is not None:
            with self._reporting(*at, "matches"):
                re.compile(expected.matches)
        if expected.check is not None and expected.check not in registry.config.checks:
            self._report(
                (*at, "check"), f'unknown check "{expected.check}"{suggest(expected.check, registry.config.checks)}'
            )
        known = {SKILL, WEB_FETCH, *WORKSPACE_TOOLS, *RESERVED_TOOLS, *registry.custom_tools, *registry.subagents}
        servers = tuple(
            f"{name}{mark}" for name, source in registry.config.tools.items() if source.mcp for mark in "._"
        )
        for key, name in (("called", expected.called), ("not_called", expected.not_called)):
            if name is not None and name not in known and not name.startswith(servers):
                self._report((*at, key), f'unknown tool or subagent "{name}"{suggest(name, known)}')
        line = expected.finding.line if expected.finding else None
        if isinstance(line, str) and not re.fullmatch(r"\[?\s*\d+(\s*[,; ]\s*\d+)*\s*\]?", line):
            self._report((*at, "finding", "line"), f'"{line}" should be a line\'s number, or several')

    def _rows(self, spec: Case, at: KeyPath) -> list[Sample]:
        from deepagent_platform.evals.datasets import read_rows

        rows = read_rows(self._document.start.path.parent / (spec.dataset or ""), self._registry)
        for column, wanted in spec.where.items():
            if rows and not any(column in row for _, row in rows):
                raise ValueError(f'"where" names no column "{column}"{suggest(column, rows[0][1])}')
            allowed = {as_text(value) for value in (wanted if isinstance(wanted, list) else [wanted])}
            rows = [(number, row) for number, row in rows if as_text(row.get(column)) in allowed]
        if spec.sample and spec.sample < len(rows):
            rows = [rows[index] for index in sorted(random.Random(spec.seed).sample(range(len(rows)), spec.sample))]
        if not 0 < len(rows) <= MAX_ROWS:
            raise ValueError(
                f'this gives {len(rows):,} rows, and a case takes from 1 to {MAX_ROWS:,}; see "sample" and "where"'
            )
        written, samples = spec.model_dump(exclude_unset=True), []
        for number, row in rows:
            values = {
                key: self._rendered(written[key], (*at, key), {"row": row} | row)
                for key in _TEMPLATED
                if key in written
            }
            try:
                filled = Case.model_validate(written | values)
            except ValueError:
                raise ValueError(f"with the values of {spec.dataset}:{number}, an expectation is empty") from None
            samples.append(Sample(filled, f"{slug_of(spec.name)}/{digest(row)[:12]}", f"{spec.dataset}:{number}"))
        return samples

    def _rendered(self, value: Any, at: KeyPath, variables: dict[str, Any]) -> Any:
        if isinstance(value, dict):
            return {
                self._rendered(key, at, variables): self._rendered(item, (*at, key), variables)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._rendered(item, (*at, index), variables) for index, item in enumerate(value)]
        if isinstance(value, str) and ("{{" in value or "{%" in value):
            return self._prompts.exactly(value, self._document.place(*at), variables)
        return value
