"""No request crashes the server, harms another run, or yields a rate outside its bounds."""

import itertools

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.v1 import service_pb2 as pb
from tests.support import trainers
from tests.support.wire import code, open_run, send

METHODS = pb.DESCRIPTOR.services_by_name["LearningRateService"].methods
WORDS = ["", "a", "b", "slope", "linear", "auto", "kl", "sigma", "window", "1", "nan", "\0", "%"]
SCALARS = {
    Field.TYPE_DOUBLE: st.floats() | st.floats(0.001, 1),
    Field.TYPE_UINT64: st.integers(0, 5) | st.integers(0, 2**64 - 1),
    Field.TYPE_UINT32: st.integers(0, 2**32 - 1),
    Field.TYPE_ENUM: st.integers(0, 5),
    Field.TYPE_BOOL: st.booleans(),
    Field.TYPE_BYTES: st.binary(max_size=20),
    Field.TYPE_STRING: st.sampled_from(WORDS) | st.text(max_size=70),
}


def messages(descriptor):
    """Any message of this type."""
    kind = GetMessageClass(descriptor)
    fields = {}
    for field in descriptor.fields:
        nested = field.message_type
        if nested and nested.GetOptions().map_entry:
            text = SCALARS[Field.TYPE_STRING]
            fields[field.name] = st.dictionaries(text, text, max_size=2)
            continue
        values = messages(nested) if nested else SCALARS[field.type]
        repeated = hasattr(getattr(kind(), field.name), "extend")
        fields[field.name] = st.lists(values, max_size=3) if repeated else values
    return st.fixed_dictionaries({}, optional=fields).map(lambda chosen: kind(**chosen))


@pytest.fixture
def server(serve, location):
    server = serve(store=location)
    bystander = lrpilot.start(
        rate=1.0, controller="backoff", address=server.address, on_outage="raise", timeout=30
    )
    bystander.step()
    yield server
    assert (bystander.step(), bystander.reason) == (1 / 3**0.6, "back-off")
    assert server.healthy()
    assert "Traceback" not in server.log.read_text()


def test_any_request_gets_an_answer_or_a_refusal(server):
    channel = server.channel()
    for run_id in "ab":
        server.stub().OpenRun(pb.OpenRunRequest(run_id=run_id, spec=pb.RunSpec(rate=1.0)))

    def requests(method):
        encoded = messages(method.input_type).map(lambda message: message.SerializeToString())
        return st.tuples(st.just(method.name), encoded | encoded | st.binary(max_size=30))

    @settings(max_examples=400)
    @given(st.one_of(*map(requests, METHODS)))
    def answered(call):
        name, request = call
        try:
            path = f"/lrpilot.v1.LearningRateService/{name}"
            list(channel.stream_stream(path)(iter([request]), timeout=30))
        except grpc.RpcError as error:
            assert error.code().name not in {"INTERNAL", "UNKNOWN", "UNAVAILABLE"}, error.details()

    answered()


def test_any_observation_gets_a_rate_within_bounds_or_a_refusal(server):
    stub = server.stub()

    @settings(max_examples=80)
    @given(
        st.sampled_from(trainers.EVERY_CONTROLLER),
        st.lists(messages(pb.Observation.DESCRIPTOR), min_size=1, max_size=12),
        st.lists(st.integers(0, 3) | st.integers(0, 2**52), min_size=12, max_size=12),
    )
    def bounded(controller, observations, gaps):
        options = {k: str(v) for k, v in trainers.OPTIONS.get(controller, {}).items()}
        run = open_run(stub, controller, options=options, horizon=9, min_rate=1e-3, max_rate=2)
        for observation, number in zip(observations, itertools.accumulate(gaps), strict=False):
            observation.run_id, observation.step = run, number
        for decision in send(stub, *observations):
            assert decision.error.code != code(grpc.StatusCode.INTERNAL), decision.error.message
            assert decision.error.code or (1e-3 <= decision.rate <= 2)

    bounded()
