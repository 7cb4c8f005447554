import math

import pytest

from tests.server.test_metrics import start, values


def test_an_advised_run_shows_its_advice_and_what_that_rests_on(shared_server):
    def shown(**labels):
        return values(shared_server.scrape(), run_id=run.id, **labels)

    with start(shared_server, controller="kl", rate=1e-6, advise=True) as run:
        run.step(kl=0.0)
        assert "run_advice" not in shown()
        assert math.isnan(shown(basis="no usable kl has been reported")["run_advice_ratio"])
        run.step(kl=1e-9)
        assert shown(basis="KL") == {"run_advice_ratio": pytest.approx(1.5)}
        assert shown()["run_advice"] == pytest.approx(1.5e-6)
        assert (shown()["run_step_size"], shown()["run_at_floor"]) == (1e-6, 0)
