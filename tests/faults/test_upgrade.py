"""A store from the first release is brought up to date whole, whatever interrupts that."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lrpilot.admin import Admin
from lrpilot.server.store import open_store
from tests.support import ROOT, eventually, library
from tests.support.postgres import name_in
from tests.support.wire import step, stored_rates

FIXTURES = ROOT / "tests/fixtures"
# Opens a store in one child after another, each killed one statement later than the last.
KILLER = """
import itertools, os, signal, sys
from lrpilot.server.store import open_store, postgres, sqlite

def die_after(count, execute):
    statements = itertools.count(1)
    def dying(*arguments):
        rows = execute(*arguments)
        if next(statements) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return rows
    return dying

for count in itertools.count(1):
    if not os.fork():
        for kind in (postgres.PostgresStore, sqlite.SqliteStore):
            kind.execute = die_after(count, kind.execute)
        open_store(sys.argv[1])
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    print(code)
    if code >= 0:
        break
"""


def restore_old_store(location):
    """Its runs' ids and rates, by name."""
    if location.startswith("postgresql://"):
        with library("psycopg").connect(location) as database:
            database.execute((FIXTURES / "postgres-v1.sql").read_text())
        return json.loads((FIXTURES / "postgres-v1.json").read_text())
    shutil.copy(FIXTURES / "store-v1.db", location)
    return json.loads((FIXTURES / "store-v1.json").read_text())


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
def test_a_kill_after_any_statement_of_opening_leaves_a_sound_store(location, is_old):
    library("psycopg")
    runs = restore_old_store(location) if is_old else {}
    *killed, last = subprocess.check_output([sys.executable, "-c", KILLER, location]).split()
    assert (set(map(int, killed)), int(last)) == ({-signal.SIGKILL}, 0)
    with contextlib.closing(open_store(location)) as store:
        assert store.execute("SELECT count(*) FROM pins") == [(0,)]
        assert store.execute("SELECT format_version FROM lrpilot") == [(1,)]
        for run in runs.values():
            assert len(store.history(store.load(run["id"]).head.key, 0, 2**53)) == len(run["rates"])


def test_two_replicas_upgrade_one_database_at_once_and_its_runs_go_on(serve, postgres):
    url = postgres.new_database()
    runs = restore_old_store(url)
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(2) as pool, library("psycopg").connect(url) as gate:
        gate.execute("LOCK TABLE lrpilot")  # Neither can finish until both have begun.
        starting = [pool.submit(serve, store=url) for _ in range(2)]
        eventually(lambda: postgres.sql(waiting) == [(2,)])
    one, two = (started.result() for started in starting)

    for run in runs.values():
        assert stored_rates(one.address, run["id"]) == run["rates"]
    assert step(one.stub(), runs["slope"]["id"], 8, distance=1.0).rate == 0.25, "its second cut"
    assert step(two.stub(), runs["pinned"]["id"], 3).rate == 0.25
    assert (
        0.5 < step(two.stub(), runs["auto"]["id"], 7, kl=0.01).rate / runs["auto"]["rates"][-1] < 2
    )
    assert Admin(two.address).find("slope").parent_id == runs["slope"]["id"]
    unpurged = "SELECT count(*) FROM history WHERE run NOT IN (SELECT run FROM heads)"
    eventually(lambda: postgres.sql(unpurged, name_in(url)) == [(0,)])
