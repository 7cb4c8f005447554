"""SQLite's log and file."""

import os
import shutil
import sqlite3

import pytest

from lrpilot.server.store import open_store
from lrpilot.server.store.purging import purge
from lrpilot.server.store.records import Append, Origin, StoreError
from tests.support import ROOT


def fill(store, run_id, megabytes):
    origin = Origin(run_id, "", "explore", b"", b"", "", 0, 1.0)
    store.create(origin, None, Append(0, 0, 0, [], (0, b"first")))
    for step in range(1, 4 * megabytes + 1):
        at = store.load(run_id).head
        store.append([Append(at.key, at.revision, step, [(step, b"\1" * 250_000, b"d")])], 1.0)
    return store.load(run_id).head


def test_only_the_connection_that_commits_merges_the_log(tmp_path, monkeypatch):
    path, synced = tmp_path / "runs.db", []
    store = open_store(str(path))
    reader = store.reader()
    fill(store, "a", 1)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    reader.maintain()
    assert synced == [os.stat(f"{path}-wal").st_ino]
    with pytest.raises(StoreError, match="readonly"):
        reader.check()
    reader.close()
    assert path.read_bytes() == before

    store.compact(), store.compact()  # The second finds the store idle.
    alone = sqlite3.connect(shutil.copy(path, tmp_path / "copy.db"))
    assert alone.execute("SELECT count(*) FROM history").fetchall() == [(4,)]
    store.close()


@pytest.mark.parametrize("made_by", ["this release", "an earlier release"])
def test_freeing_a_large_run_keeps_the_log_small(tmp_path, made_by):
    path = tmp_path / "runs.db"
    if made_by == "an earlier release":
        shutil.copy(ROOT / "tests/fixtures/store-v1.db", path)
    store = open_store(str(path))
    doomed, kept = fill(store, "doomed", 20), fill(store, "kept", 3)
    store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    store.delete(doomed)
    while store.compact() or purge(store):
        pass
    assert os.path.getsize(f"{path}-wal") < 3e6
    assert [len(e.observation) for e in store.history(kept.key, 0, 99)] == [250_000] * 12
    assert store.execute("PRAGMA integrity_check") == [("ok",)]
    if made_by == "this release":
        assert path.stat().st_size < 5e6
    store.close()
