import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.support import eventually, free_port, library, program

PASSWORD = "hunter2-not-for-logs"
USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL and PgBouncer refuse root.
PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={database_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
logfile = pgbouncer.log
"""


def url(database, *ports):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://lrpilot:{PASSWORD}@{hosts}/{database}"


def name_in(url):
    return url.rpartition("/")[2]


class Postgres:
    """A real PostgreSQL on loopback, with a password: a new one, or a standby of `primary`."""

    def __init__(self, primary=None, *, durable=False):
        self._fsync = "on" if durable else "off"  # With it, a restart syncs every test's database.
        self._initdb, self._pg_ctl = program("initdb"), program("pg_ctl")
        self._psycopg = library("psycopg")
        self._folder = Path(tempfile.mkdtemp(prefix="lrpilot-pg-"))
        self.port = free_port()
        password = self._folder / "password"
        password.write_text(PASSWORD)
        if USER:
            shutil.chown(self._folder, USER)
        if primary:
            self._run(
                program("pg_basebackup"), "-RN", "-cfast", "-d", url("postgres", primary.port)
            )
        else:
            self._run(
                self._initdb, "-Ulrpilot", "-Ascram-sha-256", "-EUTF8", "-N", "--pwfile", password
            )
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._fsync}"
        self._run(self._pg_ctl, "start", "-w", "-o", options, "-l", self._folder / "log")

    def stop(self):
        self._run(self._pg_ctl, "stop", "-w", "-m", "immediate")

    def promote(self):
        self._run(self._pg_ctl, "promote", "-w")

    def remove(self):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def sql(self, statement, database="postgres"):
        with self._psycopg.connect(url(database, self.port), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name} {options}")
        return url(name, self.port)

    @contextlib.contextmanager
    def pooled(self):
        """The port of a PgBouncer in transaction mode, which takes turns on two sessions."""
        port, log = free_port(), self._folder / "pgbouncer.log"
        log.unlink(missing_ok=True)
        (self._folder / "users.txt").write_text(f'"lrpilot" "{PASSWORD}"\n')
        settings = self._folder / "pgbouncer.ini"
        settings.write_text(PGBOUNCER.format(port=port, database_port=self.port))
        command = [program("pgbouncer"), "--quiet", settings]
        with subprocess.Popen(command, user=USER, cwd=self._folder) as pooler:
            try:
                eventually(lambda: log.exists() and "process up" in log.read_text())
                yield port
            finally:
                pooler.kill()

    def copy_database(self, url):
        """The URL of a database restored from a dump of this one."""
        copy = self.new_database()
        dump = subprocess.run([program("pg_dump"), "-Fc", url], check=True, capture_output=True)
        subprocess.run([program("pg_restore"), "-d", copy], input=dump.stdout, check=True)
        return copy

    def _run(self, *command):
        subprocess.run(
            [*command, "-D", self._folder / "data"],
            user=USER,
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
