"""What the client keeps of a run, and how it goes on the wire."""

from hypothesis import given
from hypothesis import strategies as st

from lrpilot.journal import Journal
from lrpilot.remote.framing import step_request
from lrpilot.v1 import service_pb2 as pb


@given(st.lists(st.integers(0, 3000), max_size=5), st.sampled_from(pb.Timing.values()))
def test_a_request_made_from_bytes_is_the_one_that_protobuf_makes(lengths, timing):
    observations = [pb.Observation(step=1, params=[0.5] * length) for length in lengths]
    request = step_request([each.SerializeToString() for each in observations], timing)
    assert (
        request == pb.StepSizeRequest(observations=observations, timing=timing).SerializeToString()
    )


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.data())
def test_a_run_opens_from_its_last_snapshot_at_any_step_not_yet_forgotten(snapshots, data):
    journal = Journal(pb.OpenRunRequest(), pb.OpenRunResponse())
    for step, has_snapshot in enumerate(snapshots, 1):
        observation = pb.Observation(step=step).SerializeToString()
        journal.record(step, observation, b"", b"at %d" % step if has_snapshot else b"")
    stored = data.draw(st.integers(0, len(snapshots)))
    journal.forget_through(stored)
    assert [entry.step for entry in journal.after(stored, 100)] == [
        *range(stored + 1, len(snapshots) + 1)
    ]
    through = data.draw(st.integers(max(stored, 1), len(snapshots)))
    base = max((step for step in range(1, through + 1) if snapshots[step - 1]), default=0)
    request = journal.open_request(through)
    assert request.snapshot == (b"at %d" % base if base else b"")
    assert [past.observation.step for past in request.steps] == [*range(base or 1, through + 1)]
