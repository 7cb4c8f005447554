"""Real parts for tests: outside programs, libraries, servers and databases."""

import contextlib
import glob
import importlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lrpilot import UnavailableError

ROOT = Path(__file__).parents[2]
LRPILOT = [sys.executable, "-m", "lrpilot.cli"]


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI must run every test")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def program(name):
    """An outside program's path. Debian keeps PostgreSQL and HAProxy off a user's PATH."""
    folders = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(name)


def library(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return missing(name)


def cli(*arguments, **options):
    """Run the command as a user does; the result has returncode, stdout and stderr."""
    command = [*LRPILOT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answered(call):
    """The result of a call with a short timeout, made again until the service is in time."""

    def attempt():
        with contextlib.suppress(UnavailableError):
            return call()

    return eventually(attempt, seconds=120)


def eventually(condition, seconds=90):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
