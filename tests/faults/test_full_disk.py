"""Deleting runs is the way out of a disk that is really full."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import grpc
import pytest

from lrpilot.server.store import open_store
from lrpilot.v1 import service_pb2 as pb
from tests.support import ROOT, cli, eventually, missing
from tests.support.postgres import USER, name_in
from tests.support.wire import history, open_run, step

# Random, or PostgreSQL would compress it.
NOISE = [float(n) for n in memoryview(os.urandom(8 * 16_384)).cast("q")]


@pytest.fixture
def disk():
    """A file system of 32 MB. List it before `serve`, so that it outlasts the servers."""
    with tempfile.TemporaryDirectory(prefix="lrpilot-disk-") as folder:
        if os.geteuid() or subprocess.call(["mount", "-ttmpfs", "-osize=32m", "tmpfs", folder]):
            missing("a small file system, which takes root to mount,")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(params=["sqlite", "an earlier release's sqlite", "postgresql"])
def small_store(request, disk):
    if request.param != "postgresql":
        if request.param != "sqlite":
            shutil.copy(ROOT / "tests/fixtures/store-v1.db", disk / "runs.db")
        yield disk / "runs.db"
        return
    postgres = request.getfixturevalue("postgres")
    shutil.chown(disk, USER)
    postgres.sql(f"CREATE TABLESPACE small LOCATION '{disk}'")
    url = postgres.new_database("TABLESPACE small")
    yield url
    postgres.sql(f"DROP DATABASE {name_in(url)} WITH (FORCE)")
    postgres.sql("DROP TABLESPACE small")
    postgres.sql("CHECKPOINT")  # Or recovering from a later crash would look for it.


def take_the_rest(disk):
    with contextlib.suppress(OSError), (disk / "others").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**16))
    assert shutil.disk_usage(disk).free == 0


def explore(stub, most=1000):
    """A closed run of heavy steps, as many as fit; and their number."""
    run, stored = open_run(stub, "explore", options={"low": "0", "high": "1"}), 0
    with contextlib.suppress(grpc.RpcError):
        while stored < most:
            assert step(stub, run, stored + 1, gradient=NOISE, episode_return=0).rate
            stored += 1
    stub.CloseRun(pb.CloseRunRequest(run_id=run))
    return run, stored


def delete(server, run):
    done = cli("runs", "delete", run, "--yes", "--address", server.address)
    assert done.stdout == "Deleted 1 run.\n", done.stderr


def has_room_for(server, steps):
    with contextlib.suppress(grpc.RpcError):
        return server.healthy() and explore(server.stub(), steps)[1] == steps


def test_a_store_that_filled_its_disk_is_freed_time_and_again(small_store, disk, serve, request):
    server = serve(store=small_store)
    kept, _ = explore(server.stub(), 3)
    for _ in range(2):
        (disk / "slack").write_bytes(bytes(100_000))
        run, stored = explore(server.stub())
        assert 50 < stored < 256
        take_the_rest(disk)
        delete(server, run)
        if isinstance(small_store, str):  # As autovacuum would. It needs a few pages of its own.
            (disk / "slack").unlink()
            request.getfixturevalue("postgres").sql("VACUUM history", name_in(small_store))
        eventually(lambda: has_room_for(server, 10))
    assert [list(past.observation.gradient) for past in history(server.address, kept)] == [
        NOISE
    ] * 3


def test_a_log_that_only_the_reserve_has_room_for_does_not_stop_the_chores(disk):
    with contextlib.closing(open_store(str(disk / "runs.db"))) as store:
        store.keep_policy("large", bytes(10**6))
        take_the_rest(disk)
        store.compact(), store.compact()  # The second finds the store idle, and merges the log.
        assert (disk / "runs.db").stat().st_size > 10**6


@pytest.mark.parametrize("ending", [None, signal.SIGKILL, signal.SIGTERM])
def test_a_disk_that_others_filled_is_freed_also_after_a_restart(disk, serve, ending):
    server = serve(store=disk / "runs.db")
    run, _ = explore(server.stub(), 80)  # They are still in the log.
    take_the_rest(disk)
    if ending:
        server.kill(ending)
        take_the_rest(disk)
        server.start()
    assert len(history(server.address, run)) == 80
    delete(server, run)
    eventually(lambda: shutil.disk_usage(disk).free > 5e6)
    assert has_room_for(server, 10)
