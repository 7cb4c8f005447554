"""The policies that a service can use: shipped ones, a folder's, and those its runs started on.

Importing this loads neither NumPy nor Numba, so a service that never uses a policy starts fast.
"""

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from weakref import WeakValueDictionary

import msgspec

from lrpilot.core.errors import InvalidInputError, NotFoundError
from lrpilot.v1.service_pb2 import PolicyInfo

if TYPE_CHECKING:
    from lrpilot.core.meta.policy import Policy

SHIPPED = Path(__file__).parent / "shipped"
SUFFIX = ".npz"


class PolicyArchive(Protocol):
    """Keeps policy files by content, so that a run outlives the file it started on."""

    def keep_policy(self, digest: str, content: bytes) -> None: ...

    def read_policy(self, digest: str) -> bytes | None: ...


@dataclass(frozen=True, slots=True)
class Loaded:
    """A file as it was last read."""

    stamp: tuple[int, ...]
    digest: str = ""
    content: bytes = b""
    policy: "Policy | None" = None
    error: str = ""


class PolicyLibrary:
    """Finds policies by name, or by the digest that a run holds. A changed file is read again."""

    def __init__(
        self,
        folder: Path | None = None,
        *,
        allow_paths: bool = False,
        archive: PolicyArchive | None = None,
    ) -> None:
        self._folders = [SHIPPED] if folder is None else [SHIPPED, folder]
        self._allow_paths = allow_paths
        self._archive = archive
        self._files: dict[Path, Loaded] = {}
        self._in_use: WeakValueDictionary[str, Policy] = WeakValueDictionary()

    def get(self, name: str, digest: str | None = None) -> "tuple[str, Policy]":
        """The policy now called `name` and its digest, or the one with `digest` if that is set."""
        if not _can_compile():
            raise NotFoundError(
                'the fqi controller needs the fqi extra: run pip install ".[fqi]" in a clone'
            )
        paths = self._paths()
        path = paths.get(name)
        if path is None and self._allow_paths and name.endswith(SUFFIX):
            path = Path(name).expanduser().absolute()
        loaded = None if path is None else self._load(path)
        if digest is not None and (loaded is None or loaded.digest != digest):
            files = filter(None, map(self._load, paths.values()))
            loaded = next((file for file in files if file.digest == digest), None)
            if loaded is None:
                return digest, self._recall(name, digest)
        if loaded is None:
            hint = "" if self._allow_paths else " (a service takes names, not paths)"
            raise NotFoundError(
                f"there is no policy {name[:200]!r}{hint if name.endswith(SUFFIX) else ''}; "
                f"choose from {', '.join(paths)[:500]}"
            )
        if loaded.policy is None:
            raise InvalidInputError(loaded.error)
        if self._archive is not None:
            self._archive.keep_policy(loaded.digest, loaded.content)
        self._in_use[loaded.digest] = loaded.policy
        return loaded.digest, loaded.policy

    def describe(self) -> list[PolicyInfo]:
        """Every shipped and folder policy, and each refused file with the reason."""
        described = []
        for name, path in self._paths().items():
            if loaded := self._load(path):
                info = PolicyInfo(name=name, digest=loaded.digest, error=loaded.error)
                if loaded.policy is not None:
                    info.metadata_json = msgspec.json.encode(loaded.policy.metadata).decode()
                described.append(info)
        return described

    def warm_up(self) -> None:
        """Read every policy and compile inference. It takes seconds: call it on its own thread."""
        self.describe()
        if _can_compile():
            from lrpilot.core.meta.walk import WALK

            WALK.compile()

    def _paths(self) -> dict[str, Path]:
        """Names come from a listing, so no name that a client sends can reach another file."""
        paths = {
            path.stem: path
            for folder in self._folders
            for path in sorted(folder.glob(f"[!.]*{SUFFIX}"))
            if path.stem.isprintable()
        }
        for path in list(self._files):
            if path.parent in self._folders and paths.get(path.stem) != path:
                self._files.pop(path, None)
        return paths

    def _load(self, path: Path) -> Loaded | None:
        from lrpilot.core.meta import policy_file

        try:
            status = path.stat()
        except (OSError, ValueError):  # Gone, or not a path at all.
            return None
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        loaded = self._files.get(path)
        if loaded is None or loaded.stamp != stamp:
            try:
                content = policy_file.read(path)
                policy = policy_file.decode(content, path.name)
                loaded = Loaded(stamp, policy_file.digest(content), content, policy)
            except InvalidInputError as refusal:
                loaded = Loaded(stamp, error=str(refusal))
            self._files[path] = loaded
        return loaded

    def _recall(self, name: str, digest: str) -> "Policy":
        """A policy whose file was replaced or removed after a run started on it."""
        from lrpilot.core.meta import policy_file

        if policy := self._in_use.get(digest):
            return policy
        content = None if self._archive is None else self._archive.read_policy(digest)
        if content is None:
            raise NotFoundError(
                f"the version of policy {name[:200]!r} that this run started on "
                f"(digest {digest[:12]}) is not here"
            )
        self._in_use[digest] = policy = policy_file.decode(content, name)
        return policy


@functools.cache
def _can_compile() -> bool:
    return importlib.util.find_spec("numba") is not None
