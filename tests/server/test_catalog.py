import math
import time

import pytest

from lrpilot.core.errors import InvalidInputError, LimitError, NotFoundError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.server.engine.cache import RunCache
from lrpilot.server.engine.catalog import Catalog
from lrpilot.server.engine.lifecycle import Lifecycle
from lrpilot.server.store import open_store
from lrpilot.v1 import service_pb2 as pb


class Runs:
    """A real store, filled as clients fill one when they reopen their runs."""

    def __init__(self, store):
        self.store, self.catalog = store, Catalog(store)
        policies = PolicyLibrary()
        self._lifecycle = Lifecycle(store, RunCache(store, policies, 100, 3600), policies)

    def add(self, run_id, name="", steps=(1,), *, age=0, closed=False, parent=("", 0), **more):
        spec = pb.RunSpec(name=name, controller=more.pop("controller", "constant"), rate=0.5)
        request = pb.OpenRunRequest(run_id=run_id, spec=spec)
        request.parent_id, request.parent_step = parent
        for step in steps:
            request.steps.add(
                observation={"step": step, **more}, decision={"step": step, "rate": 1}
            )
        self._lifecycle.open(request)
        if closed:
            self._lifecycle.close(pb.CloseRunRequest(run_id=run_id))
        key = self.store.load(run_id).head.key
        self.store.execute("UPDATE heads SET seen = ? WHERE run = ?", time.time() - age, key)

    def page(self, **fields):
        return self.catalog.list_runs(pb.ListRunsRequest(**fields))

    def ids(self, **fields):
        return [run.run_id for run in self.page(**fields).runs]

    def find(self, reference):
        return self.catalog.get_run(pb.GetRunRequest(reference=reference)).run

    def chunks(self, *run_ids, **fields):
        return list(self.catalog.read_history(pb.ReadHistoryRequest(run_ids=run_ids, **fields)))


@pytest.fixture
def runs(location):
    store = open_store(location)
    yield Runs(store)
    store.close()


def test_pages_are_newest_first_and_do_not_shift_when_runs_are_added(runs):
    for run_id in "abcd":
        runs.add(run_id)
    first = runs.page(page_size=2)
    runs.add("e")
    second = runs.page(page_size=2, page_token=first.next_page_token)
    assert [run.run_id for run in (*first.runs, *second.runs)] == list("dcba")
    assert not second.next_page_token


def test_filters_combine_and_take_text_literally(runs):
    runs.add("live", "100%_ok?", controller="backoff")
    runs.add("silent", "100 x ok", age=601)
    runs.add("closed", "", closed=True, age=5000)
    assert runs.ids(name_contains="%_ok?") == ["live"]
    assert runs.ids(name_contains="' OR 1=1 --") == runs.ids(name="100") == []
    assert runs.ids(name="") == runs.ids(presence=pb.PRESENCE_CLOSED) == ["closed"]
    assert runs.ids(name_contains="ok", controller="constant") == ["silent"]
    assert runs.ids(presence=pb.PRESENCE_LIVE) == ["live"]
    assert runs.ids(presence=pb.PRESENCE_SILENT) == ["silent"]
    assert runs.ids(seen_before=time.time() - 1000) == ["closed"]
    assert runs.ids(presence=pb.PRESENCE_SILENT, seen_before=0) == []


def test_a_run_abandoned_before_its_first_step_shows_only_when_pruning(runs):
    runs.add("starting", "x", steps=())
    runs.add("abandoned", "x", steps=(), age=601)
    assert runs.ids() == ["starting"]
    assert runs.find("x").latest.decision.rate == 0.5
    assert runs.ids(seen_before=time.time() - 300) == ["abandoned"]


@pytest.mark.parametrize(
    "fields",
    [{"page_token": "x"}, {"page_token": "9" * 30}, {"presence": 9}, {"seen_before": math.nan}],
)
def test_a_bad_filter_is_refused_by_name(runs, fields):
    with pytest.raises(InvalidInputError, match=next(iter(fields))):
        runs.page(**fields)


def test_an_id_wins_over_a_name_and_a_name_over_a_prefix(runs):
    runs.add("abc", "first")
    runs.add("abcdef", "abc")
    runs.add("other", "abcd")
    found = {reference: runs.find(reference).run_id for reference in ("abc", "abcd", "abcde")}
    assert found == {"abc": "abc", "abcd": "other", "abcde": "abcdef"}
    with pytest.raises(NotFoundError, match="runs list"):
        runs.find("a_c")


def test_a_name_means_its_newest_branch_until_another_run_shares_it(runs):
    runs.add("root", "x", steps=(1, 2))
    runs.add("child", "x", steps=(1, 2, 3), parent=("root", 2))
    runs.add("grandchild", "x", steps=(1, 2, 3, 4), parent=("child", 3))
    assert runs.find("x").run_id == "grandchild"
    runs.add("stranger", "x")
    with pytest.raises(InvalidInputError, match=r"ambiguous.*: stranger, grandchild$"):
        runs.find("x")


def test_an_ambiguous_reference_gives_one_short_line(runs):
    name = "two\nlines\x1b[0m" + "x" * 900
    for index in range(20):
        runs.add(f"run-{index}", name)
    for reference in (name, "run-"):
        with pytest.raises(
            InvalidInputError, match="run-19, run-18, run-17, or another"
        ) as refusal:
            runs.find(reference)
        assert str(refusal.value).isprintable() and len(str(refusal.value)) < 250


def test_history_is_whole_and_in_order_across_chunks_and_gaps(runs):
    steps = range(3, 30_000, 3)
    runs.add("long", steps=steps, loss=1.5)
    runs.add("short", steps=range(1, 101))
    *long, short = runs.chunks("long", "short", after_step=9)
    assert len(long) > 1
    assert [step.decision.step for chunk in long for step in chunk.steps] == list(steps[3:])
    assert (short.run_id, len(short.steps)) == ("short", 91)


def test_large_vectors_swell_neither_a_chunk_nor_a_page(runs):
    runs.add("heavy", steps=range(1, 41), params=[1.0] * 16_384)
    chunks = runs.chunks("heavy")
    assert sum(len(chunk.steps) for chunk in chunks) == 40
    assert max(chunk.ByteSize() for chunk in chunks) < 4 * 2**20  # gRPC's default limit.
    assert runs.page().ByteSize() < 1000


@pytest.mark.parametrize("length", [2, 16_384])
def test_a_runs_latest_step_comes_without_its_vectors(runs, length):
    runs.add("x", loss=1.5, **dict.fromkeys(("params", "gradient", "context"), [1.0] * length))
    for run in (runs.find("x"), *runs.page().runs):
        assert run.latest.observation == pb.Observation(step=1, loss=1.5, applied_rate=0.5)


def test_history_refuses_unknown_runs_and_too_many(runs):
    with pytest.raises(NotFoundError):
        runs.chunks("nobody")
    with pytest.raises(LimitError):
        runs.chunks(*map(str, range(1001)))
