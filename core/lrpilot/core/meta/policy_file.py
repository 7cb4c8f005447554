"""A policy as a .npz file of plain arrays. Compiled code trusts it, so all is checked here."""

import hashlib
import io
import os
import zipfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.features import MAX_FEATURES
from lrpilot.core.meta.forest import LEAF, STEP, Forests
from lrpilot.core.meta.policy import FORMAT, VERSIONS, Metadata, Policy

MAX_BYTES = 32 * 2**20  # Of the file, and of its arrays unpacked: over ten times a usual policy.
MAX_METADATA_BYTES = 2**18
MAX_TREES = 1000  # In each forest.
MAX_VALUE = 1e300  # Sums over the trees stay finite.
FOREST_TYPES = {"feature": np.int16, "right": np.uint32, "value": np.float64, "roots": np.uint32}


class Header(msgspec.Struct):
    """The part of the metadata that no version may change."""

    format: str
    version: int


def encode(policy: Policy) -> bytes:
    arrays = {name: getattr(policy.forests, name) for name in FOREST_TYPES}
    metadata = np.frombuffer(msgspec.json.encode(policy.metadata), np.uint8)
    file = io.BytesIO()
    np.savez_compressed(file, metadata=metadata, **arrays)
    return file.getvalue()


def write(policy: Policy, path: Path) -> bytes:
    """Replace `path` in one step, so that a service never sees half a file."""
    content = encode(policy)
    decode(content, path.name)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return content


def read(path: Path) -> bytes:
    """The file's content, cut off just past the limit."""
    if not path.is_file():
        raise _refusal(path.name, "it is not a regular file")
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _refusal(path.name, f"it cannot be read: {error.strerror}") from None


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def decode(content: bytes, name: str) -> Policy:
    try:
        arrays = _unpack(content)
        metadata = _metadata(_vector(arrays, "metadata", np.uint8).tobytes())
        forests = Forests(**{key: _vector(arrays, key, kind) for key, kind in FOREST_TYPES.items()})
        _check_trees(forests)
        _check_tests(forests, metadata)
        return Policy(metadata, forests)
    except InvalidInputError as fault:
        raise _refusal(name, str(fault)) from None


def _refusal(name: str, cause: str) -> InvalidInputError:
    return InvalidInputError(f"policy file {name[:200]!r} is refused: {cause}")


def _ensure(holds: Any, fault: str) -> None:
    if not holds:
        raise InvalidInputError(fault)


def _unpack(content: bytes) -> dict[str, Any]:
    too_large = f"it is larger than {MAX_BYTES >> 20} MiB"
    _ensure(len(content) <= MAX_BYTES, too_large)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            _ensure(sum(m.file_size for m in members) <= MAX_BYTES, f"{too_large} unpacked")
            # Other methods unpack without regard to the size that a member declares.
            bounded = all(m.compress_type <= zipfile.ZIP_DEFLATED for m in members)
            _ensure(bounded, "it uses a compression that NumPy does not write")
            wanted = {f"{key}.npy": key for key in ("metadata", *FOREST_TYPES)}
            return {
                wanted[name]: np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in wanted.keys() & archive.namelist()
            }
    except InvalidInputError:
        raise
    except Exception:  # Damage surfaces as a dozen unrelated types in zipfile, zlib and NumPy.
        raise InvalidInputError(
            "it is truncated, damaged or not a .npz file of plain arrays"
        ) from None


def _vector(arrays: dict[str, Any], key: str, kind: type) -> NDArray[Any]:
    _ensure(key in arrays, f"it is not an lrpilot policy: it has no {key} array")
    array: NDArray[Any] = arrays[key]
    _ensure(array.dtype == kind and array.ndim == 1, f"{key} is not a vector of {np.dtype(kind)}")
    return array


def _metadata(text: bytes) -> Metadata:
    _ensure(len(text) <= MAX_METADATA_BYTES, f"its metadata is over {MAX_METADATA_BYTES} bytes")
    try:
        header = msgspec.json.decode(text, type=Header)
        _ensure(header.format == FORMAT, "it is not an lrpilot policy")
        _ensure(
            header.version in VERSIONS.values(),
            f"it has format version {header.version}, and this release reads 1 to"
            f" {max(VERSIONS.values())}",
        )
        metadata = msgspec.json.decode(text, type=Metadata)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInputError(f"its metadata is not valid: {error}") from None
    layout = metadata.observation
    _ensure(layout.gradient or layout.kind == "on-policy", "it observes no gradient")
    _ensure(layout.size <= MAX_FEATURES, f"it has over {MAX_FEATURES} features")
    _ensure(len(metadata.fence) == layout.size, "its fence does not match its observation")
    _ensure(all((high - low) / 2 > 0 for low, high in metadata.fence), "its fence holds nothing")
    _ensure(metadata.steps == sorted(set(metadata.steps)), "its steps do not rise")
    return metadata


def _check_trees(forests: Forests) -> None:
    nodes, roots = len(forests.feature), forests.roots.astype(np.int64)
    _ensure(len(forests.right) == len(forests.value) == nodes, "its arrays differ in length")
    _ensure(
        len(roots) % 2 == 0 and 0 < len(roots) <= 2 * MAX_TREES,
        f"it does not hold two equal forests of 1 to {MAX_TREES} trees",
    )
    ends = np.append(roots[1:], nodes)
    _ensure(roots[0] == 0 and (roots < ends).all(), "a root's index is out of range")
    inner = np.flatnonzero(forests.feature != LEAF)
    right = forests.right[inner].astype(np.int64)
    _ensure((right < np.repeat(ends, ends - roots)[inner]).all(), "a node's index is out of range")
    _ensure((right > inner + 1).all(), "a node points backwards, which could form a cycle")
    parents = np.bincount(np.concatenate([roots, inner + 1, right]), minlength=nodes)
    _ensure((parents == 1).all(), "its nodes do not form trees")


def _check_tests(forests: Forests, metadata: Metadata) -> None:
    feature, value = forests.feature, forests.value
    known = (feature >= min(LEAF, STEP)) & (feature < metadata.observation.size)
    _ensure(known.all(), "a feature's index is out of range")
    _ensure((np.abs(value) <= MAX_VALUE).all(), "it holds a NaN or an infinite value")
    places = value[feature == STEP]
    _ensure(((places >= 0) & (places < len(metadata.steps))).all(), "a step is out of range")
