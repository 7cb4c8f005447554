"""Writing a result to a file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import click

OUT_FILE = click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path)
IMAGE_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def image_format(path: Path) -> str:
    if (suffix := path.suffix[1:].lower()) not in ("png", "svg", "pdf"):
        raise click.BadParameter("it must end in .png, .svg or .pdf", param_hint="--out")
    return suffix


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. click's does so after errors too."""
    if path.exists() and not path.is_file():  # A pipe or a device.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".lrpilot-{os.getpid()}.partial")
    try:
        partial.touch(path.stat().st_mode if path.exists() else 0o666)  # Private stays private.
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None
    try:
        with partial.open("wb") as stream:
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
