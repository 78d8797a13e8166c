"""What a command sees outside the workspace: the system, the programs on the PATH, and a few variables."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import bracex

from deepagent_platform.config.registry import Registry
from deepagent_platform.store.database import STORE_FOLDER

_SYSTEM = (
    "/{usr,bin,sbin,lib,lib32,lib64,snap,nix/store,gnu/store,sys/devices/system/cpu}",
    "/etc/{alternatives,ld.so.cache,passwd,group,nsswitch.conf,hosts,resolv.conf,services,protocols,localtime}",
    "/etc/{os-release,mime.types,terminfo,fonts,java*,maven/m2.conf,maven/logging,perl,php,R,crypto-policies}",
    "/etc/{ssl/certs,ssl/cert.pem,ssl/openssl.cnf,pki/tls/certs,pki/tls/openssl.cnf,pki/ca-trust}",
)
# The parts of an installation, beside its `bin`. Its folder may hold more, such as Cargo's credentials.
_BESIDE_PROGRAMS = (
    "{lib,lib64,libexec,include,share,pyvenv.cfg,conda-meta,*-conda-linux-gnu,Cellar,opt,"
    "versions,version,plugins,pyenv.d,rbenv.d,installs,jmods,release,conf/security,registry,git}"
)
# What a program keeps apart from its installation: the variable that moves it, and its usual place in the home folder.
_STORES = {
    "rustup": ("RUSTUP_HOME", ".rustup"),
    "go": ("GOMODCACHE", "go/pkg/mod"),
    "mvn": ("", ".m2/repository"),
    "asdf": ("", ".tool-versions"),
}
_VARIABLES = (
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION"),
    *("JAVA_HOME", "GOROOT", "GOMODCACHE", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "RBENV_ROOT"),
)
_PROJECT_PROGRAMS = (".venv/bin", "venv/bin", "node_modules/.bin")
_MOST_LINKS = 10


@dataclass(frozen=True)
class Toolchain:
    readable: list[str]
    """Real paths, of which none lies in another."""
    links: dict[str, str]
    """The other names that readable paths go by."""
    env: dict[str, str]


def is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def find_toolchain(root: str, registry: Registry, private: list[str]) -> Toolchain:
    """Nothing readable holds the workspace, the store or one of the `private` paths."""
    home = str(Path.home())
    env = _environment(root, home, registry)
    programs = [folder for folder in env["PATH"].split(":") if os.path.isabs(folder)]
    found = [*(path for pattern in _SYSTEM for path in _matching("", pattern)), *_installations(programs, home)]
    for program, (variable, usual) in _STORES.items():
        if any(os.path.exists(f"{folder}/{program}") for folder in programs):
            found.append(os.environ.get(variable) or f"{home}/{usual}")
    asked = [os.path.abspath(registry.root / os.path.expanduser(path)) for path in registry.config.sandbox.read]
    asked += [str(skill.folder) for skill in registry.skills.values()]

    own = [os.path.realpath(registry.root / name) for name in (".env", STORE_FOLDER)]
    hidden = [root, *own, *map(os.path.realpath, private)]
    real = {path: os.path.realpath(path) for path in (*found, *asked) if os.path.exists(path)}
    parts: set[str] = set()
    for path, place in real.items():
        if path in asked:
            parts.update(_without(place, hidden))
        else:
            parts.update(_without(place, hidden, but_not=os.path.realpath(home)))
    readable: list[str] = []
    for part in sorted(parts, key=lambda path: path.split("/")):
        if not (readable and is_inside(part, readable[-1])):
            readable.append(part)
    links: dict[str, str] = {}
    for path, place in sorted(real.items()):
        if path != place and not any(is_inside(path, folder) for folder in (root, *readable, *links)):
            links[path] = place
    return Toolchain(readable, links, env)


def _environment(root: str, home: str, registry: Registry) -> dict[str, str]:
    env = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    own = [f"{root}/{folder}" for folder in _PROJECT_PROGRAMS if os.path.isdir(f"{root}/{folder}")]
    env["PATH"] = ":".join(dict.fromkeys([*own, *os.get_exec_path()]))
    env |= {"HOME": home, "TERM": "dumb", "NO_COLOR": "1", "GIT_CONFIG_NOSYSTEM": "1"}
    return env | {name: registry.env[name] for name in registry.config.sandbox.env if name in registry.env}


def _matching(folder: str, pattern: str) -> list[str]:
    return [path for each in bracex.expand(pattern) for path in glob.glob(glob.escape(folder) + each)]


def _installations(programs: list[str], home: str) -> Iterator[str]:
    """Each folder of programs, the folders that its links lead to, and what they need beside them."""
    pending = [(os.path.normpath(folder), 0) for folder in programs]
    seen = set()
    while pending:
        folder, links = pending.pop()
        if folder in seen or is_inside(home, folder) or links > _MOST_LINKS or not os.access(folder, os.R_OK):
            continue
        seen.add(folder)
        yield folder
        prefix, name = os.path.split(folder)
        if prefix in (home, f"{home}/.local"):
            yield f"{prefix}/lib"
        elif os.path.exists(f"{prefix}/go.env"):
            yield prefix
        elif name in ("bin", "sbin", "shims") and prefix != "/":
            yield from _matching(f"{prefix}/", _BESIDE_PROGRAMS)
        # The system's own links stay within it, or pass through /etc/alternatives.
        if os.path.isdir(folder) and os.path.realpath(folder) not in ("/usr/bin", "/usr/sbin", "/bin", "/sbin"):
            for entry in os.scandir(folder):
                if entry.is_symlink() and entry.is_file():
                    target = os.path.normpath(os.path.join(folder, os.readlink(entry)))
                    if os.path.basename(os.path.dirname(target)) == "bin":
                        pending.append((os.path.dirname(target), links + 1))
                    elif os.access(target, os.X_OK):
                        yield target


def _without(path: str, hidden: list[str], but_not: str = "") -> Iterator[str]:
    """The largest parts of a path that hold nothing hidden. `but_not` is left out too, though parts of it may show."""
    if path == but_not or any(is_inside(path, place) for place in hidden):
        return
    if not any(is_inside(place, path) and os.path.exists(place) for place in (*hidden, but_not)):
        yield path
        return
    for entry in os.scandir(path):
        if not entry.is_symlink():
            yield from _without(entry.path, hidden, but_not)
