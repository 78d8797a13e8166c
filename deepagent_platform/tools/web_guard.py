"""Which addresses `web_fetch` may reach."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import urlsplit

from yarl import URL

from deepagent_platform.errors import ToolError
from deepagent_platform.util.text import some

Resolve = Callable[[str], Awaitable[list[str]]]
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_USUAL_PORTS = (80, 443)


async def resolve_by_system(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if inner or address in _NAT64:
            return _is_public(str(inner or ipaddress.IPv4Address(address.packed[-4:])))
        if address.is_site_local or address.is_reserved:
            return False
    return address.is_global and not address.is_multicast


def _covers(entry: str, host: str, port: int | None, *, exactly: bool = False) -> bool:
    parts = urlsplit(f"//{entry}")
    pattern = (parts.hostname or "").rstrip(".")
    if pattern == "*":
        return not exactly and parts.port in (None, port)
    if port not in ((parts.port,) if parts.port else _USUAL_PORTS):
        return False
    return host == pattern or (not exactly and pattern.startswith("*.") and host.endswith(pattern[1:]))


async def addresses_for(url: URL, allow: Sequence[str], resolve: Resolve) -> list[str]:
    """Those to connect to, so that a second look-up cannot lead elsewhere. Raises ToolError."""
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ToolError(f"{url} is not an address that starts with http:// or https://")
    if url.user or url.password:
        raise ToolError("an address may not hold a user name or a password")
    names = {url.raw_host.rstrip("."), (url.host or "").rstrip(".")}
    if not any(_covers(entry, name, url.port) for entry in allow for name in names):
        raise ToolError(f"{url.authority} is not under web.allow, which has {some(list(allow), 20) or 'no host'}")
    try:
        addresses = await resolve(url.raw_host)
    except (OSError, UnicodeError):
        raise ToolError(f"the host {url.host} was not found") from None

    def is_allowed(address: str) -> bool:
        return _is_public(address) or any(_covers(entry, address, url.port, exactly=True) for entry in allow)

    if not (allowed := [*filter(is_allowed, addresses)]):
        raise ToolError(f"{url.authority} has the private address {addresses[0]}, which web.allow does not list itself")
    return allowed
