"""Talking to the service with the generated stubs, and reading what it has stored."""

import contextlib

from lrpilot.admin import Admin
from lrpilot.core.errors import NotFoundError
from lrpilot.remote.sender import flush_all
from lrpilot.v1 import service_pb2 as pb
from tests.support import eventually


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
    with Admin(address) as admin:
        return [past for chunk in admin.history([run_id]) for past in chunk.steps]


def stored_step(address, run):
    """The step that the service has by now; None if it lacks the run."""
    with contextlib.suppress(NotFoundError), Admin(address) as admin:
        return admin.find(run.id).latest.decision.step


def catch_up(address, *runs):
    """Wait until the runs' steps have reached the service unasked."""
    eventually(lambda: all(stored_step(address, run) == run.decision.step for run in runs))


def stored_rates(address, run_id):
    return [past.decision.rate for past in history(address, run_id)]


def code(status):
    """A grpc.StatusCode as the number in a Refusal."""
    return status.value[0]
