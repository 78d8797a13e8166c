"""Takes a reloaded config into a run, and tells the person what came of it."""

import os

from deepagent_platform.agents.context import Context
from deepagent_platform.config.faults import ConfigError
from deepagent_platform.config.registry import Registry, changes
from deepagent_platform.events import Notice


class Reloader:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._faults = ""

    def take(self, loaded: Registry | ConfigError) -> None:
        context, before = self._context, self._context.registry
        faults_before, self._faults = self._faults, str(loaded) if isinstance(loaded, ConfigError) else ""
        if isinstance(loaded, ConfigError):
            if self._faults != faults_before:
                self._warn(f"not reloaded; the last good config stays:\n{loaded}")
            return
        changed, fixed = changes(before.digests, loaded.digests), self._fixed(before, loaded)
        if changed or faults_before:
            context.emit(Notice(f"reloaded: {changed or 'the config is good again'}"))
        if fixed:
            self._warn(f"cannot reload {', '.join(fixed)}; that takes a restart")
        known = {warning.message for warning in before.warnings}
        news = [warning for warning in loaded.warnings if warning.message not in known]
        for warning in news:
            self._warn(str(warning))
        # An equal registry is not worth the loss of what was built for this one.
        if changed or fixed or news:
            context.registry = loaded

    def _fixed(self, before: Registry, after: Registry) -> list[str]:
        differs = {
            "limits.concurrency": before.config.limits.concurrency != after.config.limits.concurrency,
            "executor": before.config.executor != after.config.executor,
            ".env": before.dotenv != after.dotenv,
        }
        return [*filter(differs.get, differs), *map(os.path.relpath, self._context.local.custom.edited_modules())]

    def _warn(self, text: str) -> None:
        self._context.emit(Notice(text, "warning"))
