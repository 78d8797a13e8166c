"""The one path to a model. A team has one gateway, so a provider's rate limit holds across all its runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from deepagent_platform.config import providers
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import ModelConfig
from deepagent_platform.errors import RunStopped, TaskError
from deepagent_platform.events import Notice, Replied
from deepagent_platform.models.attempts import Attempts
from deepagent_platform.models.catalog import ModelEntry, model_entry
from deepagent_platform.models.connection import ModelConnection
from deepagent_platform.models.interface import Models, Scope
from deepagent_platform.models.prices import HOW_TO_PRICE
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.request import Request
from deepagent_platform.models.throttle import Throttle
from deepagent_platform.util.text import digest

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class Gateway(Models):
    def __init__(self, given: "Mapping[str, BaseChatModel]") -> None:
        self._given = given
        self._connections: dict[str, ModelConnection] = {}
        self._throttles: dict[str, Throttle] = {}
        self._by_name: dict[str, tuple[Registry, ModelConnection]] = {}

    async def aclose(self) -> None:
        """Close what is open on this event loop. A later request connects again."""
        for provider in [connection.detach() for connection in list(self._connections.values())]:
            if provider:
                await provider.aclose()

    def entry(self, name: str, registry: Registry) -> ModelEntry:
        return self.connection(name, registry).model

    async def profile(self, name: str, scope: Scope) -> Profile:
        model = self._introduced(name, scope).model
        chain = [model, *(self.entry(other, scope.registry) for other in model.config.fallback)]
        has_auto = "auto" in (name, *model.config.fallback) and "auto" not in scope.registry.config.models
        return replace(
            model.profile,
            is_last_resort=has_auto and self.entry("auto", scope.registry).provider == "local",
            unpriced=tuple(other.profile.label for other in chain if other.price is None),
        )

    async def ask(self, request: Request, scope: Scope) -> Replied:
        first = connection = self._introduced(request.model, scope)
        fallbacks, stop, down = list(first.model.config.fallback), scope.budget.stop, scope.health.down
        while True:
            try:
                reply = await Attempts(connection, scope).until_reply(request)
            except RunStopped as reason:
                if reason is stop.reason:
                    raise
                if fallbacks and connection.key not in down:
                    scope.emit(Notice(f"{reason}; falling back to {fallbacks[0]}", "warning"))
                down[connection.key] = reason
                if not fallbacks:
                    raise stop.set(reason) from None
            except TaskError:
                if not fallbacks:
                    raise
            else:
                reply.by_fallback = connection is not first
                return reply
            connection = self._introduced(fallbacks.pop(0), scope)
            request = replace(request, failures=0)

    def _introduced(self, name: str, scope: Scope) -> ModelConnection:
        """A model's connection. The first time that a run asks for it, the person hears what they should know."""
        connection = self.connection(name, scope.registry)
        if connection.key not in scope.health.introduced:
            scope.health.introduced.add(connection.key)
            for notice in _notices(name, connection.model, scope.registry):
                scope.emit(notice)
        return connection

    def connection(self, name: str, registry: Registry) -> ModelConnection:
        if (known := self._by_name.get(name)) and known[0] is registry:
            return known[1]
        if chat := self._given.get(name):
            own_name = getattr(chat, "model_name", None) or getattr(chat, "model", None) or chat.get_name()
            config = ModelConfig(model=f"given:{own_name}")
        else:
            config = registry.model(name)
        # A team outlives a change of its .env, which may bring another key or address.
        provider = config.model.partition(":")[0]
        variables = (config.api_key_env, providers.usual_key(provider, registry.env), f"{provider.upper()}_BASE_URL")
        key = digest([config.model_dump(), id(chat), [registry.env.get(name or "") for name in variables]])
        if key not in self._connections:
            model = model_entry(config, registry.env, chat)
            throttle = Throttle(model.profile.parallel_requests)
            throttle = self._throttles.setdefault(model.address or model.provider, throttle)
            self._connections.setdefault(key, ModelConnection(key, model, throttle))
        self._by_name[name] = (registry, self._connections[key])
        return self._connections[key]


def _notices(name: str, model: ModelEntry, registry: Registry) -> list[Notice]:
    label, notices = model.profile.label, []
    if name == "auto" and name not in registry.config.models:
        notices.append(Notice(f"model: {label} ({providers.auto(registry.env)[1]})"))
    if model.price is None and "max_cost" in registry.config.limits.model_fields_set:
        warning = f"{label} has no known price, so limits.max_cost does not bound it. {HOW_TO_PRICE}"
        notices.append(Notice(warning, "warning"))
    if model.priced_as and model.address and (rates := model.profile.terms.rates):
        price = f"${rates.input * 1e6:.4g} in, ${rates.output * 1e6:.4g} out, per million tokens"
        listed = f"{model.priced_as.name} at {model.priced_as.provider}"
        notices.append(
            Notice(f'{label} is priced as {listed} ({price}); if this address charges otherwise, set its "price"')
        )
    if model.provider == "local":
        notices.append(
            Notice("the embedded model is slow, and good only at simple sorting; a hosted model does much better")
        )
    return notices
