"""Damage in the store fails the runs that it touches, and their clients repair them."""

import signal
from pathlib import Path

import pytest
from grpc import StatusCode

import lrpilot
from lrpilot.admin import Admin
from tests.support.logs import warnings
from tests.support.trainers import settings, trainer_for, undisturbed
from tests.support.wire import catch_up, code, history, open_run, step, stored_rates

DAMAGE = {
    "a flipped bit": "UPDATE snapshots SET snapshot = :flipped",
    "a lost snapshot": "UPDATE snapshots SET snapshot = x''",
    "an unreadable step": "UPDATE history SET decision = x'ffffff' WHERE step = 300",
    "a lost step": "DELETE FROM history WHERE step = 300",
}


@pytest.mark.parametrize("on_outage", ["continue", "raise"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_client_repairs_its_run(serve, caplog, on_outage, damage):
    server, trainer = serve(), trainer_for("slope")
    remote = {"address": server.address, "on_outage": on_outage}
    with lrpilot.start(**settings("slope"), **remote) as run:
        rates = trainer.rates(run, 300)
        catch_up(server.address, run)
        server.kill()
        [(snapshot,)] = server.sql("SELECT snapshot FROM snapshots")
        flipped = snapshot[:20] + bytes([snapshot[20] ^ 1]) + snapshot[21:]
        server.sql(DAMAGE[damage].replace(":flipped", f"x'{flipped.hex()}'"))
        server.start()
        assert [info.run_id for info in Admin(server.address).runs()] == [run.id]
        rates += trainer.rates(run, 100)
    assert rates == undisturbed("slope", 400)
    [later] = Admin(server.address).history([run.id], after_step=300)
    assert [past.decision.rate for past in later.steps] == rates[300:]
    assert server.samples("lrpilot_store_errors_total")[0].value > 0
    assert warnings(caplog, "refuses") == warnings(caplog, "follows") == []


def test_a_damaged_page_fails_its_own_run_and_not_the_service(serve, caplog):
    server, marker = serve(), b"\x77" * 8
    run = lrpilot.start(rate=1.0, controller="constant", address=server.address)
    run.step(loss=memoryview(marker).cast("d")[0])
    others = [open_run(server.stub(), "constant") for _ in range(70)]  # The last is pages away.
    for other in others[-30:]:
        for number in range(1, 6):
            step(server.stub(), other, number, params=[0.0] * 40)
    history(server.address, run.id)
    server.kill(signal.SIGTERM)
    [(size,)] = server.sql("PRAGMA page_size")
    content = bytearray(Path(server.store).read_bytes())
    page = content.rindex(marker) // size * size
    content[page : page + size] = b"\xff" * size
    Path(server.store).write_bytes(content)
    server.start()

    for _ in range(3):
        assert step(server.stub(), run.id, 2).error.code == code(StatusCode.DATA_LOSS)
        assert server.healthy()
    assert step(server.stub(), others[-1], 6).rate == 1.0
    assert stored_rates(server.address, others[-1]) == [1.0] * 6
    assert len(list(Admin(server.address).runs())) == 71
    assert run.step() == 1.0
    run.close()
    assert len(warnings(caplog, "refuses this run")) == 1
    assert server.healthy()
