"""The service as a client written from the proto sees it."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc import StatusCode
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from lrpilot.v1 import limits
from lrpilot.v1 import service_pb2 as pb
from tests.support.wire import code, history, open_run, send, step

HARMONIC = {"controller": "backoff", "options": {"beta": "1"}}  # Step k gets 1 / (k + 1).


@pytest.fixture
def stub(shared_server):
    return shared_server.stub()


def failure(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code(), caught.value.details()


def test_the_number_of_a_removed_field_is_reserved():
    file = FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    free = {}
    for message in file.message_type:
        taken = {field.number for field in message.field}
        taken.update(*(range(span.start, span.end) for span in message.reserved_range))
        if gaps := set(range(1, max(taken, default=0))) - taken:
            free[message.name] = gaps
    assert free.pop("Observation") <= set(range(21, 30))  # Never used: left for new signals.
    assert free == {}


def test_the_stream_answers_each_request_in_order(stub):
    run = open_run(stub, **HARMONIC)
    requests = [
        pb.StepSizeRequest(observations=[pb.Observation(run_id=run, step=k) for k in steps])
        for steps in ([1], [], [2, 3])
    ]
    rates = [[d.rate for d in reply.decisions] for reply in stub.StepSize(iter(requests))]
    assert rates == [[1 / 2], [], [1 / 3, 1 / 4]]


def test_a_repeat_gets_the_stored_decision_and_a_skipped_step_is_refused(stub, address):
    run = open_run(stub, **HARMONIC)
    observations = [pb.Observation(run_id=run, step=k) for k in (1, 4, 1, 4, 2, 0)]
    for _ in range(2):  # Within one request, and then from the store.
        first, fourth, *again, late, unnumbered = send(stub, *observations)
        assert (first.rate, fourth.rate, again) == (1 / 2, 1 / 5, [first, fourth])
        assert late.error.code == code(StatusCode.FAILED_PRECONDITION)
        assert unnumbered.error.code == code(StatusCode.INVALID_ARGUMENT)
    assert [past.decision.step for past in history(address, run)] == [1, 4]


def test_the_same_observation_twice_at_once_advances_the_run_once(stub, address):
    run = open_run(stub, **HARMONIC)
    with ThreadPoolExecutor(8) as pool:
        rates = set(pool.map(lambda _: step(stub, run, 1).rate, range(32)))
    assert (rates, len(history(address, run))) == ({0.5}, 1)


def test_each_observation_gets_its_own_decision_or_error(stub):
    good = open_run(stub, "explore", options={"low": "0.1", "high": "1"})
    slope = open_run(stub, "slope", options={"sigma": "1"})
    closed = open_run(stub)
    step(stub, closed, 1)
    stub.CloseRun(pb.CloseRunRequest(run_id=closed))
    decisions = send(
        stub,
        pb.Observation(run_id="nobody", step=1),
        pb.Observation(run_id=slope, step=1),
        pb.Observation(run_id=closed, step=2),
        pb.Observation(run_id=good, step=5, consecutive=True),
        pb.Observation(run_id=good, step=1, gradient=[0.0] * (limits.MAX_VECTOR + 1)),
        pb.Observation(run_id=good, step=1, gradient=[0.0], episode_return=0),
        pb.Observation(run_id=good, step=2, gradient=[0.0, 0.0], episode_return=0),
    )
    expected = [
        (StatusCode.NOT_FOUND, "unknown run 'nobody'"),
        (StatusCode.INVALID_ARGUMENT, "needs params or distance"),
        (StatusCode.FAILED_PRECONDITION, "closed"),
        (StatusCode.OUT_OF_RANGE, "only up to step 0"),
        (StatusCode.INVALID_ARGUMENT, "the most is 16384"),
        (StatusCode.OK, ""),
        (StatusCode.INVALID_ARGUMENT, "changed shape"),
    ]
    for decision, (status, cause) in zip(decisions, expected, strict=True):
        assert decision.error.code == code(status)
        assert cause in decision.error.message
        assert bool(decision.rate) == (status == StatusCode.OK)


def test_opening_is_safe_to_repeat_but_not_with_other_settings(stub):
    spec = pb.RunSpec(controller="explore", rate=1.0, options={"low": "0.1", "high": "1"})
    opened = stub.OpenRun(pb.OpenRunRequest(run_id="mine", spec=spec))
    for same in (spec, opened.spec):
        assert stub.OpenRun(pb.OpenRunRequest(run_id="mine", spec=same)) == opened
    other = pb.OpenRunRequest(run_id="mine", spec=pb.RunSpec(rate=1.0))
    assert failure(stub.OpenRun, other)[0] == StatusCode.ALREADY_EXISTS


def test_requests_past_a_limit_or_malformed_are_refused_whole(stub, shared_server):
    many = [pb.Observation()] * (limits.MAX_BATCH + 1)
    assert failure(send, stub, *many) == (
        StatusCode.RESOURCE_EXHAUSTED,
        "a request may hold at most 4096 observations",
    )
    huge = pb.OpenRunRequest(snapshot=bytes(limits.MAX_MESSAGE_BYTES))
    assert failure(stub.OpenRun, huge)[0] == StatusCode.RESOURCE_EXHAUSTED
    for method in ("StepSizeOnce", "OpenRun"):
        raw = shared_server.channel().unary_unary(f"/lrpilot.v1.LearningRateService/{method}")
        assert failure(raw, b"\x0a\xff")[0] == StatusCode.INVALID_ARGUMENT


def test_health_and_reflection_are_on(shared_server):
    assert shared_server.healthy()
    described = ProtoReflectionDescriptorDatabase(shared_server.channel())
    assert "lrpilot.v1.LearningRateService" in described.get_services()
    assert described.FindFileContainingSymbol("lrpilot.v1.Observation").package == "lrpilot.v1"
