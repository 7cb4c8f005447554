import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.support import free_port, library, program

PASSWORD = "hunter2-not-for-logs"


class Postgres:
    """A real PostgreSQL on loopback, with a password."""

    def __init__(self):
        self._initdb, self._pg_ctl = program("initdb"), program("pg_ctl")
        self._psycopg = library("psycopg")
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses root.
        self._folder = Path(tempfile.mkdtemp(prefix="lrpilot-pg-"))
        self._port = free_port()
        password = self._folder / "password"
        password.write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            self._initdb, "-Ulrpilot", "-Ascram-sha-256", "-EUTF8", "-N", "--pwfile", password
        )
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k ''"
        self._run(self._pg_ctl, "start", "-w", "-o", options, "-l", self._folder / "log")

    def stop(self):
        self._run(self._pg_ctl, "stop", "-w", "-m", "immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        """The URL of an empty database."""
        server = f"postgresql://lrpilot:{PASSWORD}@127.0.0.1:{self._port}"
        name = f"test_{uuid.uuid4().hex}"
        with self._psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def copy_database(self, url):
        """The URL of a database restored from a dump of this one."""
        copy = self.new_database()
        dump = subprocess.run([program("pg_dump"), "-Fc", url], check=True, capture_output=True)
        subprocess.run([program("pg_restore"), "-d", copy], input=dump.stdout, check=True)
        return copy

    def _run(self, *command):
        subprocess.run(
            [*command, "-D", self._folder / "data"],
            user=self._user,
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
