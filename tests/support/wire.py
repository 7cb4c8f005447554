"""Talking to the service with nothing but the generated stubs."""

from lrpilot.admin import Admin
from lrpilot.remote.sender import flush_all
from lrpilot.v1 import service_pb2 as pb


def open_run(stub, controller="backoff", rate=1.0, **spec):
    request = pb.OpenRunRequest(spec=pb.RunSpec(controller=controller, rate=rate, **spec))
    return stub.OpenRun(request, timeout=30).run_id


def send(stub, *observations):
    request = pb.StepSizeRequest(observations=observations)
    return list(stub.StepSizeOnce(request, timeout=30).decisions)


def step(stub, run_id, number, **fields):
    return send(stub, pb.Observation(run_id=run_id, step=number, **fields))[0]


def history(address, run_id):
    """With all the steps that this process has taken."""
    flush_all()
    return history_so_far(address, run_id)


def history_so_far(address, run_id):
    with Admin(address) as admin:
        return [past for chunk in admin.history([run_id]) for past in chunk.steps]


def stored_rates(address, run_id):
    return [past.decision.rate for past in history(address, run_id)]


def code(status):
    """A grpc.StatusCode as the number in a Refusal."""
    return status.value[0]
