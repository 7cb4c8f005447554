"""What holds for a store on SQLite and on PostgreSQL."""

import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from lrpilot.core.errors import PreconditionError
from lrpilot.core.snapshot import Snapshot
from lrpilot.server.store import open_store, purging
from lrpilot.server.store.purging import purge
from lrpilot.server.store.records import Append, Origin, RunFilter
from lrpilot.v1 import service_pb2 as pb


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


def test_of_racing_replicas_one_wins(postgres, request):
    url = postgres.new_database()
    store = open_store(url)
    request.addfinalizer(store.close)
    for run_id in "ab":
        create(store, run_id)
    heads = [head(store, "a"), head(store, "b")]

    def write(number):
        with contextlib.closing(open_store(url)) as own:
            return 2 - len(own.append([steps(h, [number]) for h in heads[:: (-1) ** number]], 1.0))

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
    while purge(store):
        pass
    assert store.execute("SELECT count(*) FROM history") == [(3000,)]
    assert len(stored_steps(store, head(store, "kept").key)) == 3000
    create(store, "short")
    assert store.append([steps(last._replace(revision=1), [11])], 1.0) == {last.key}


def weight(store):
    [(history,)] = store.execute("SELECT sum(length(observation)) FROM history")
    [(snapshots,)] = store.execute("SELECT sum(length(snapshot)) FROM snapshots")
    return (history or 0) + (snapshots or 0)


def test_neither_deleting_nor_a_slice_of_purging_takes_on_many_bytes(store):
    heavy, names = bytes(400_000), "abcdefghij"
    for run_id in names:
        create(store, run_id)
        at = head(store, run_id)
        rows = [(k, heavy, b"d") for k in (1, 2)]
        store.append([Append(at.key, at.revision, 2, rows, (2, heavy))], 1.0)
    weights = [weight(store)]
    assert len(store.delete(*store.heads(names[1:]).values())) == 9
    weights.append(weight(store))
    while purge(store):
        weights.append(weight(store))
    assert max(before - after for before, after in itertools.pairwise(weights)) < 2e6
    assert weights[-1] == 3 * 400_000


def test_any_mix_of_steps_deletes_and_slices_leaves_just_the_kept_runs(store, monkeypatch):
    monkeypatch.setattr(purging, "SLICE_BYTES", 30)
    chance, kept = random.Random(0), {}
    for number in range(70):  # Several cohorts.
        create(store, run_id := str(number))
        kept[run_id] = sorted(chance.sample(range(1, 20), chance.randrange(6)))
        if kept[run_id]:
            store.append([steps(head(store, run_id), kept[run_id])], 1.0)
    for run_id in chance.sample(sorted(kept), 45):
        assert store.delete(head(store, run_id))
        del kept[run_id]
        for _ in range(chance.randrange(3)):
            purge(store)
    while purge(store):
        pass
    expected = {(head(store, run_id).key, k) for run_id in kept for k in kept[run_id]}
    assert set(store.execute("SELECT run, step FROM history")) == expected
    assert store.execute("SELECT count(*) FROM snapshots") == [(25,)]


def test_a_listing_holds_no_vectors_and_no_state(store):
    observation = pb.Observation(step=1, loss=2.0, params=[1.0] * 16_384).SerializeToString()
    state = msgspec.Raw(msgspec.msgpack.encode([0.5] * 100_000))
    for run_id in "ab":
        create(store, run_id)
    a, b = head(store, "a"), head(store, "b")
    snapshot = Snapshot("slope", 1, state, 0, {}, b"opening").to_bytes()
    store.append([Append(a.key, 1, 1, [(1, observation, b"d")])], 1.0)
    store.append([Append(b.key, 1, 0, [], (0, snapshot))], 1.0)
    unstepped, stepped = store.find(RunFilter(), 10)
    assert pb.Observation.FromString(stepped.latest.observation) == pb.Observation(step=1, loss=2)
    assert Snapshot.from_bytes(unstepped.snapshot).decision == b"opening"
    assert len(unstepped.snapshot) < 100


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
