import contextlib
import json
import os
import pty
import sqlite3
import subprocess

import pytest
from click.testing import CliRunner

import lrpilot
from lrpilot.cli.main import main
from tests.support import LRPILOT
from tests.support.server import Server


class Operator:
    """A service, trainers to fill it, and `lrpilot runs` aimed at it."""

    def __init__(self, server):
        self.server = server
        self.started = []

    def start(self, name=None, steps=1, **arguments):
        arguments = {"rate": 0.5, "controller": "constant", "timeout": 60, **arguments}
        arguments.setdefault("on_outage", "raise")  # Each step is stored when it returns.
        run = lrpilot.start(name, address=self.server.address, **arguments)
        self.started.append(run)
        for _ in range(steps):
            run.step()
        return run

    def seed(self, name, returns, **arguments):
        """A finished run that reported these returns."""
        with self.start(name, 0, **arguments) as run:
            for value in returns:
                run.step(episode_return=value)
        return run

    def age(self, run, seconds):
        self.sql(
            "UPDATE heads SET seen = seen - ? WHERE run = (SELECT key FROM runs WHERE id = ?)",
            seconds,
            run.id,
        )

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.server.store)) as db, db:
            db.execute(statement, values)

    def attempt(self, *arguments):
        environment = {"LRPILOT_ADDRESS": self.server.address}
        command = ["runs", *map(str, arguments)]
        # With `color`, click leaves escape codes in, as it does on a terminal.
        return CliRunner().invoke(
            main, command, env=environment, color=True, catch_exceptions=False
        )

    def __call__(self, *arguments):
        result = self.attempt(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout_bytes.decode()

    def json(self, command, *arguments):
        return json.loads(self(command, "--json", *arguments))

    def refusal(self, *arguments):
        result = self.attempt(*arguments)
        assert result.exit_code != 0
        return result.stderr

    def ids(self, *arguments):
        return [run["id"] for run in self.json("list", *arguments)["runs"]]

    def spawn(self, *arguments, **streams):
        command = [*LRPILOT, "runs", *arguments, "--address", self.server.address]
        return subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams)


@pytest.fixture(scope="package")
def runs_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("runs"))
    yield server
    server.kill()


@pytest.fixture
def runs(runs_server):
    """Each test starts with no runs."""
    operator = Operator(runs_server)
    yield operator
    for run in operator.started:
        run.close()
    operator.sql("UPDATE heads SET seen = 0")
    operator("delete", "--older-than", "1s", "--yes")


@pytest.fixture
def terminal():
    """The user's end of a pseudo-terminal, and the program's."""
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)
