import numpy as np
import pytest

import lrpilot
from lrpilot.admin import Admin


def stored(address, **arguments):
    """The run's labels on the service, and its checkpoint."""
    with lrpilot.start(rate=0.1, address=address, **arguments) as run, Admin(address) as admin:
        run.step()
        return dict(admin.find(run.id).spec.labels), run.state_dict()


def test_labels_are_stored_as_text(address):
    given = {"seed": 3, "fold": np.int64(2), "gamma": 0.99, "note": '=1 "<b>"\n名', "unset": None}
    labels, _ = stored(address, labels=given)
    assert labels == {"seed": "3", "fold": "2", "gamma": "0.99", "note": '=1 "<b>"\n名'}


def test_a_resumed_run_keeps_its_labels_and_takes_new_ones(address):
    _, state = stored(address, labels={"seed": 3, "host": "a"})
    assert stored(address, resume=state)[0] == {"seed": "3", "host": "a"}
    assert stored(address, resume=state, labels={"host": "b"})[0] == {"seed": "3", "host": "b"}


def test_labels_at_the_limits_are_taken(address):
    labels = {f"{index:064}": "é" * 128 for index in range(32)}
    assert stored(address, labels=labels)[0] == labels


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({str(index): "" for index in range(33)}, "at most 32 labels"),
        ({"k" * 65: ""}, "at most 64 bytes"),
        ({"note": "é" * 129}, "'note' may have at most 256 bytes"),
        ({"": "x"}, "empty"),
        ({"a=b": "x"}, "'='"),
        ({"a": "\0"}, "NUL"),
        ({"a": "\ud800"}, "must be text"),
        ({1: "x"}, "must be text"),
        (["seed"], "must be a dict"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(labels, cause, anywhere):
    with pytest.raises(lrpilot.InvalidInputError, match=cause):
        lrpilot.start(rate=0.1, labels=labels, address=anywhere)
