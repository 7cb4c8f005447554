"""What holds for a store on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lrpilot.core.errors import PreconditionError
from lrpilot.server.store import open_store
from lrpilot.server.store.records import Append, Origin, RunFilter, StoreError


@pytest.fixture
def store(location):
    opened = open_store(location)
    yield opened
    opened.close()


def create(store, run_id, name="run"):
    origin = Origin(run_id, name, "constant", b"spec", b"asked", "", 0, 100.0)
    return store.create(origin, None, Append(0, 0, 0, [], (0, b"first")))


def head(store, run_id):
    return store.load(run_id).head


def steps(at, numbers, snapshot=None):
    rows = [(k, b"o%d" % k, b"d%d" % k) for k in numbers]
    return Append(at.key, at.revision, numbers[-1], rows, snapshot)


def stored_steps(store, key):
    return [entry.step for entry in store.history(key, 0, 2**53)]


def test_an_id_is_taken_once(store):
    assert (create(store, "a", "first"), create(store, "a", "second")) == (True, False)
    assert (store.load("a").origin.name, store.load("a").snapshot) == ("first", b"first")
    assert store.load("b") is None


def test_steps_and_snapshots_come_back_after_reopening(store, location):
    create(store, "a")
    store.append([steps(head(store, "a"), [1, 2, 2**53], (2, b"second"))], 200.0)
    store.close()
    reopened = open_store(location)
    _, at, snapshot_step, snapshot = reopened.load("a")
    assert (at.step, at.seen, snapshot_step, snapshot) == (2**53, 200.0, 2, b"second")
    assert reopened.history(at.key, 1, at.step, limit=1) == [(2, b"o2", b"d2", 200.0)]
    reopened.close()


def test_a_stale_write_loses_and_its_neighbours_win(store):
    create(store, "a")
    create(store, "b")
    a, b = head(store, "a"), head(store, "b")
    store.append([steps(a, [1])], 1.0)
    assert store.append([steps(a, [5], (5, b"stale")), steps(b, [5])], 2.0) == {a.key}
    assert not store.update(a._replace(pin=0.5))
    assert not store.delete(a)
    assert (stored_steps(store, a.key), stored_steps(store, b.key)) == ([1], [5])
    assert store.load("a").snapshot == b"first"


def test_a_pin_defeats_a_step_that_did_not_see_it(store):
    create(store, "a")
    before = head(store, "a")
    assert store.update(before._replace(pin=0.5))
    assert store.append([steps(before, [1])], 1.0) == {before.key}
    assert head(store, "a").pin == 0.5


def test_of_racing_writers_one_wins(store):
    for run_id in "ab":
        create(store, run_id)
    heads = [head(store, "a"), head(store, "b")]

    def write(number):
        own = store.another()
        try:
            return 2 - len(own.append([steps(h, [number]) for h in heads[:: (-1) ** number]], 1.0))
        except StoreError:  # SQLite refuses to wait for a lock.
            return 0
        finally:
            own.close()

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(write, range(1, 7))) == 2
    assert [len(stored_steps(store, h.key)) for h in heads] == [1, 1]


def test_purging_frees_deleted_runs_and_nothing_else(store):
    for run_id, count in (("kept", 3000), ("long", 5000), ("short", 10)):
        create(store, run_id)
        store.append([steps(head(store, run_id), range(1, count + 1))], 1.0)
    last = head(store, "short")
    assert store.delete(head(store, "long"))
    assert store.delete(last)
    while store.purge():
        pass
    assert store.execute("SELECT count(*) FROM history") == [(3000,)]
    assert len(stored_steps(store, head(store, "kept").key)) == 3000
    create(store, "short")
    assert store.append([steps(last._replace(revision=1), [11])], 1.0) == {last.key}


def test_filters_take_text_as_text(store):
    for run_id, name in (("ab1", "100%"), ("ab2", "x'; DROP TABLE runs; --"), ("a_", "日本?")):
        create(store, run_id, name)

    def found(**wanted):
        return [listing.origin.id for listing in store.find(RunFilter(**wanted), 10)]

    assert found() == ["a_", "ab2", "ab1"]
    assert found(name_contains="%") == ["ab1"]
    assert found(name_contains="'; DROP") == ["ab2"]
    assert found(name="日本?") == found(id_prefix="a_") == ["a_"]


def test_policies_are_kept_by_digest(store):
    for _ in range(2):
        store.keep_policy("abc", b"\0\xff")
    assert (store.read_policy("abc"), store.read_policy("abd")) == (b"\0\xff", None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE lrpilot SET format_version = 2", "newer lrpilot"),
        ("DROP TABLE lrpilot", "another program's tables"),
    ],
)
def test_a_newer_or_foreign_store_is_refused(store, location, change, cause):
    store.execute(change)
    store.close()
    with pytest.raises(PreconditionError, match=cause):
        open_store(location)
