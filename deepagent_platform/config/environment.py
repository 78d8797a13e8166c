"""The process environment and the `.env` beside the config."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from deepagent_platform.config.document import Document, KeyPath
from deepagent_platform.config.faults import ConfigError, Fault, Place, shown
from deepagent_platform.config.schema import Config
from deepagent_platform.config.sources import Sources

PREFIX = "DEEPAGENT_"
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_exported: list[str] = []
M = TypeVar("M", bound=BaseModel)


def read_dotenv(sources: Sources, path: Path) -> dict[str, str]:
    if not sources.exists(path):
        return {}
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(sources.read(path).text))
    return {name: value for name, value in values.items() if value is not None}


def export_dotenv(values: Mapping[str, str]) -> None:
    """Put a `.env` into the process's environment, in place of any earlier one. Only a command does this.

    Python tools, LangSmith and other providers' clients look there.
    """
    for name in _exported:
        os.environ.pop(name, None)
    _exported[:] = [name for name in values if name not in os.environ]
    os.environ.update({name: values[name] for name in _exported})


def process_environment() -> dict[str, str]:
    """Without what `export_dotenv` put there: one project's keys must not reach another that an editor has open."""
    return {name: value for name, value in os.environ.items() if name not in _exported}


def overlays(dotenv: Mapping[str, str], path: Path) -> dict[str, dict[str, Any]]:
    """What `DEEPAGENT_*` variables set, by origin, the weakest first."""
    origins = {shown(path): dotenv, f"({PREFIX}* variables)": process_environment()}
    keys = tuple(PREFIX + key.upper() for key in Config.model_fields)
    return {
        origin: _settings(origin, values)
        for origin, values in origins.items()
        if any(name.upper().startswith(keys) for name in values)
    }


def _settings(origin: str, values: Mapping[str, str]) -> dict[str, Any]:
    from pydantic import create_model
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    # Loose types here leave the checking, and its messages, to the one schema.
    loose: dict[str, Any] = dict.fromkeys(Config.model_fields, (dict[str, Any] | str | None, None))
    settings = create_model("Settings", __base__=BaseSettings, **loose)
    source = EnvSettingsSource(settings, env_prefix=PREFIX, env_nested_delimiter="__")
    source.env_vars = {name.lower(): value for name, value in values.items() if value}
    try:
        return source()
    except SettingsError as error:
        raise ConfigError([Fault(origin, 1, 1, str(error))]) from None


def expand(section: M, env: Mapping[str, str], document: Document, *path: str) -> M:
    """Fill in `${VAR}` and `${VAR:-default}`. Raises ConfigError for variables that are not set."""
    faults: list[Fault] = []

    def fill(match: re.Match[str], place: Place) -> str:
        name, default = match.groups()
        if name not in env and default is None:
            faults.append(place.find(match[0]).fault(f"the variable {name} is not set; export it or add it to .env"))
        return env.get(name) or default or ""

    def visit(value: Any, here: KeyPath) -> Any:
        if isinstance(value, str):
            return _REFERENCE.sub(lambda match: fill(match, document.place(*here)), value)
        if isinstance(value, BaseModel):
            return value.model_copy(update={key: visit(item, (*here, key)) for key, item in value})
        if isinstance(value, dict):
            return {key: visit(item, (*here, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(visit(item, (*here, index)) for index, item in enumerate(value))
        return value

    expanded: M = visit(section, path)
    if faults:
        raise ConfigError(faults)
    return expanded
