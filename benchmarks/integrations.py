"""What each integration adds to a training step, at a usual size and at ten times that."""

import time
from collections.abc import Iterator

import torch
from stable_baselines3 import PPO

from benchmarks.row import Row
from benchmarks.service.harness import Contender, interleave, serving
from lrpilot.integrations.sb3 import PilotCallback
from lrpilot.integrations.torch import PilotLR

WIDTHS = (64, 220)  # The second network has about ten times the parameters.


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    with serving() as server:
        for width in WIDTHS:
            yield _scheduler(width, server.address)
            yield _callback(width, server.address)


def _scheduler(width: int, address: str) -> Row:
    def updating(make_scheduler) -> Contender:
        network = torch.nn.Sequential(torch.nn.Linear(8, width), torch.nn.Linear(width, width))
        optimizer = torch.optim.Adam(network.parameters())
        scheduler, inputs = make_scheduler(optimizer), torch.randn(64, 8)

        def update() -> None:
            optimizer.zero_grad()
            network(inputs).square().mean().backward()
            optimizer.step()
            scheduler.step()

        return Contender(update)

    contenders = {
        "LinearLR": updating(torch.optim.lr_scheduler.LinearLR),
        "local": updating(PilotLR),
        "remote": updating(lambda optimizer: PilotLR(optimizer, address=address)),
    }
    plain, local, remote = (time.wall * 1e6 for time in interleave(contenders, 10, 50).values())
    detail = f"{local - plain:.0f} µs in the process; an update with LinearLR takes {plain:.0f} µs"
    return Row(f"PilotLR adds, {width} wide", remote - plain, "µs an update", detail)


class _TimedCallback(PilotCallback):
    seconds = 0.0

    def on_step(self) -> bool:
        return self._timed(super().on_step)

    def on_rollout_end(self) -> None:
        self._timed(super().on_rollout_end)

    def _timed(self, hook):
        began = time.perf_counter()
        result = hook()
        self.seconds += time.perf_counter() - began
        return result


def _callback(width: int, address: str) -> Row:
    model = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [width, width]}, seed=0)
    callback, began = _TimedCallback(address=address), time.perf_counter()
    model.learn(3 * model.n_steps, callback=callback)
    share = callback.seconds / (time.perf_counter() - began)
    return Row(f"PilotCallback takes, {width} wide", 100 * share, "% of PPO's time")
