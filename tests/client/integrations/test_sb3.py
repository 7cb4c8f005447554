import csv
import gc
import math
import weakref

import numpy as np
import pytest

import lrpilot
from lrpilot.core.meta.stretch_recipe import Record
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED
from tests.support import library

torch, gym, sb3 = library("torch"), library("gymnasium"), library("stable_baselines3")
callbacks = library("stable_baselines3.common.callbacks")
contrib = library("sb3_contrib")
vec_env = library("stable_baselines3.common.vec_env")
PilotCallback = library("lrpilot.integrations.sb3").PilotCallback
ROLLOUT = 16


def model_of(algorithm=sb3.PPO, env="CartPole-v1", policy="MlpPolicy", **options):
    if algorithm is sb3.PPO:
        options = {"batch_size": 8, "n_epochs": 2, **options}
    return algorithm(policy, env, **{"learning_rate": 1e-3, **options}, n_steps=ROLLOUT, seed=0)


def learn(model, rollouts, callback, **options):
    """The rate inside each `train`."""
    rates = {}

    def note(optimizer, *_):
        rates[model.num_timesteps] = optimizer.param_groups[0]["lr"]

    with model.policy.optimizer.register_step_pre_hook(note):
        model.learn(rollouts * ROLLOUT * model.n_envs, callback, **options)
    return list(rates.values())


def decay(steps, horizon, rate=1e-3):
    return pytest.approx([rate * (1 - step / horizon) for step in steps], abs=1e-6)


def reloaded(model, path, **options):
    model.save(path)
    return type(model).load(path, gym.make("CartPole-v1"), **options)


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.A2C])
@pytest.mark.parametrize("controller", ["auto", "kl"])
def test_each_update_uses_the_services_answer(algorithm, controller, address, admin):
    pilot = PilotCallback(controller=controller, address=address)
    rates = learn(model_of(algorithm), 4, pilot)
    (history,) = admin.history([pilot.run.id])
    assert rates == [step.decision.rate for step in history.steps]
    assert len(set(rates)) > 1
    assert admin.find(pilot.run.id).presence == PRESENCE_CLOSED


def test_explore_runs_through_the_callback_are_whole_enough_to_learn_from(address, admin):
    pilot = PilotCallback(controller="explore", options={"seed": 1}, address=address)
    learn(model_of(), 30, pilot)
    record = Record(admin.find(pilot.run.id))
    for chunk in admin.history([pilot.run.id]):
        for step in chunk.steps:
            record.add(step)
    assert record.flaw() is None
    assert len(set(record.factors)) > 2


def test_linear_decay_matches_sb3s_own_schedule():
    def model(rate):
        return model_of(env=sb3.common.env_util.make_vec_env("CartPole-v1", 3), learning_rate=rate)

    theirs = learn(model(lambda left: 1e-3 * left), 5, None)
    assert learn(model(1e-3), 5, PilotCallback(controller="linear")) == decay(range(1, 6), 5)
    assert theirs == decay(range(1, 6), 5)


def test_the_log_has_each_rate_and_reason_and_the_service_each_kl(tmp_path, address, observations):
    model, pilot = model_of(), PilotCallback(controller="linear", address=address)
    model.set_logger(sb3.common.logger.configure(str(tmp_path), ["csv"]))
    monitored = sb3.common.monitor.Monitor(gym.make("CartPole-v1"))
    evaluation = callbacks.EvalCallback(monitored, None, None, 1, eval_freq=ROLLOUT, verbose=0)
    rates = learn(model, 4, [evaluation, pilot])
    with (tmp_path / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))

    def column(name):
        return [row[name] for row in rows if row[name]]

    assert [float(rate) for rate in column("lrpilot/rate")] == rates
    assert column("lrpilot/reason")[0] == "linear decay"
    logged = [0.0, *map(float, column("train/approx_kl"))]
    assert [seen.kl for seen in observations(pilot.run.id)] == pytest.approx(logged)


class Drawn(gym.Env):
    """Observations say nothing, and every episode pays 2 for each of its 24 steps."""

    observation_space = gym.spaces.Dict(x=gym.spaces.Box(0, 1, (2,)))

    def __init__(self, actions=None):
        self.action_space = actions or gym.spaces.Discrete(2)

    def reset(self, **_):
        self.steps = 0
        return {"x": np.ones(2, "f")}, {}

    def step(self, _):
        self.steps += 1
        return {"x": np.ones(2, "f")}, 2.0, self.steps == 24, False, {}


@pytest.mark.parametrize(
    "wrap",
    [lambda env: env, vec_env.VecMonitor, vec_env.VecNormalize],
    ids=["bare", "monitor", "norm"],
)
def test_the_return_is_the_true_one_and_missing_until_an_episode_ends(wrap, address, observations):
    env = wrap(vec_env.DummyVecEnv([Drawn, Drawn]))
    pilot = PilotCallback(controller="constant", address=address)
    learn(model_of(env=env, policy="MultiInputPolicy"), 4, pilot)
    returns = [seen.episode_return for seen in observations(pilot.run.id)]
    assert returns == pytest.approx([math.nan, 48, 48, math.nan], nan_ok=True)


def test_a_missing_return_does_not_cut_the_rate():
    with lrpilot.start(rate=1e-3) as missing, lrpilot.start(rate=1e-3) as unreported:
        for _ in range(20):
            assert missing.step(episode_return=math.nan, kl=0.01) == unreported.step(kl=0.01)


@pytest.mark.parametrize("controller", ["auto", "kl"])
def test_the_rate_recovers_from_a_kl_spike(controller):
    with lrpilot.start(rate=1e-3, controller=controller) as run:
        rates = [run.step(kl=1e6 if step == 20 else 1e4 * run.rate**2) for step in range(40)]
    assert rates[20] < rates[19]
    assert rates[-1] > rates[19] / 2


@pytest.mark.parametrize(("target_kl", "stops"), [(1e-12, True), (1e3, False)])
@pytest.mark.parametrize("epochs", [1, 2])
def test_an_update_that_target_kl_cuts_short_lowers_the_rate(epochs, target_kl, stops, tmp_path):
    model, pilot = model_of(target_kl=target_kl, n_epochs=epochs), PilotCallback(horizon=100)
    rates = learn(model, 3, pilot)
    rates += learn(reloaded(model, tmp_path / "model"), 1, pilot, reset_num_timesteps=False)
    assert (pilot.run.reason == "update stopped early: lowering") == stops
    assert all(np.diff(rates) < 0) == stops


@pytest.mark.parametrize(
    "actions",
    [
        gym.spaces.Discrete(3),
        gym.spaces.Box(-1, 1, (2,)),
        gym.spaces.MultiDiscrete([2, 3]),
        gym.spaces.MultiBinary(2),
    ],
    ids=lambda space: type(space).__name__,
)
@pytest.mark.parametrize(
    ("algorithm", "options"), [(sb3.A2C, {}), (sb3.PPO, {"n_epochs": 1, "batch_size": 2 * ROLLOUT})]
)
def test_kl_is_measured_where_sb3_logs_none(algorithm, options, actions, address, observations):
    env = vec_env.DummyVecEnv([lambda: Drawn(actions)] * 2)
    model = model_of(algorithm, env, "MultiInputPolicy", **options)
    pilot = PilotCallback(controller="constant", address=address)
    learn(model, 1, pilot)
    batch = next(model.rollout_buffer.get())
    taken = batch.actions.flatten() if isinstance(actions, gym.spaces.Discrete) else batch.actions
    after = model.policy.evaluate_actions(batch.observations, taken)[1]
    ratio = (after - batch.old_log_prob).double().exp()
    learn(model, 1, pilot, reset_num_timesteps=False)
    expected = (ratio - 1 - ratio.log()).mean().item()
    assert observations(pilot.run.id)[0].kl == pytest.approx(expected, rel=0.01)
    assert expected > 1e-8


@pytest.mark.parametrize("through_a_file", [False, True])
@pytest.mark.parametrize(
    ("reset", "expected"), [(True, decay([1, 2, 3, 4], 4)), (False, decay([5, 6, 7, 8], 8))]
)
def test_a_second_learn_restarts_or_goes_on_as_a_schedule_does(
    through_a_file, reset, expected, tmp_path, anywhere
):
    model, pilot = model_of(), PilotCallback(controller="linear", address=anywhere)
    learn(model, 4, pilot)
    if through_a_file:
        model = reloaded(model, tmp_path / "model")
        assert model.lr_schedule(1.0) == pilot.run.rate
        assert type(model.lrpilot_state) is dict
        pilot = PilotCallback(controller="linear", address=anywhere)
    assert learn(model, 4, pilot, reset_num_timesteps=reset) == expected


@pytest.mark.parametrize("rollouts", [1, 4])
def test_many_short_calls_of_learn_all_train_at_real_rates(rollouts):
    model, pilot = model_of(learning_rate=1e-4), PilotCallback(max_rate=1e-4)
    legs = [learn(model, rollouts, pilot, reset_num_timesteps=False) for _ in range(12)]
    assert min(map(min, legs)) > 0.4e-4


def test_a_checkpoint_from_the_middle_of_training_resumes_the_decay(tmp_path):
    saver = callbacks.CheckpointCallback(2 * ROLLOUT + 1, tmp_path, "model")
    rates = learn(model_of(), 4, [saver, PilotCallback(controller="linear")])
    model = sb3.PPO.load(tmp_path / f"model_{2 * ROLLOUT + 1}_steps", gym.make("CartPole-v1"))
    pilot = PilotCallback(controller="linear")
    assert learn(model, 2, pilot, reset_num_timesteps=False) == rates[2:]


def test_a_new_rate_or_controller_starts_a_new_run(tmp_path):
    model = model_of()
    learn(model, 2, PilotCallback(controller="linear"))
    tuned = reloaded(model, tmp_path / "model", learning_rate=1e-4)
    pilot = PilotCallback(controller="linear")
    assert learn(tuned, 2, pilot, reset_num_timesteps=False) == decay([1, 2], 2, 1e-4)
    pilot = PilotCallback(controller="constant")
    assert learn(model, 2, pilot, reset_num_timesteps=False) == [1e-3, 1e-3]


def test_a_given_rate_and_horizon_win_over_the_models():
    pilot = PilotCallback(controller="linear", rate=0.01, horizon=10)
    assert learn(model_of(), 2, pilot) == decay([1, 2], 10, 0.01)


def test_training_goes_on_at_the_same_rates_when_the_service_dies(serve):
    server = serve()
    killer = callbacks.ConvertCallback(lambda *_: model.num_timesteps != 40 or bool(server.kill()))
    model, pilot = model_of(), PilotCallback(controller="linear", address=server.address)
    assert learn(model, 4, [killer, pilot]) == decay([1, 2, 3, 4], 4)
    assert server.process.poll() is not None


def test_an_algorithm_with_no_gradient_steps_is_refused_before_it_trains():
    model = contrib.ARS("LinearPolicy", "CartPole-v1")
    with pytest.raises(lrpilot.InvalidInputError, match="ARS is neither"):
        model.learn(10, PilotCallback())
    assert model.num_timesteps == 0


class Masked(Drawn):
    def action_masks(self):
        return [True, False, True]


class Quiet(sb3.PPO):
    """It logs no KL."""

    def train(self):
        super().train()
        del self.logger.name_to_value["train/approx_kl"]


@pytest.mark.parametrize(
    ("algorithm", "policy", "epochs"),
    [
        (contrib.MaskablePPO, "MultiInputPolicy", 1),
        (contrib.RecurrentPPO, "MultiInputLstmPolicy", 1),
        (Quiet, "MultiInputPolicy", 2),
    ],
)
def test_relatives_of_ppo_get_the_kl_of_their_update(
    algorithm, policy, epochs, address, observations
):
    def kl_at(rate):
        options = {"n_epochs": epochs, "batch_size": ROLLOUT, "learning_rate": rate}
        model = model_of(algorithm, Masked(gym.spaces.Discrete(3)), policy, **options)
        learn(model, 2, pilot := PilotCallback(controller="constant", address=address))
        return observations(pilot.run.id)[1].kl

    assert kl_at(1e-12) < 1e-10 < 1e-8 < kl_at(1e-3)


def test_trpo_whose_rate_does_not_set_its_kl_is_not_raised(caplog):
    model = model_of(contrib.TRPO, batch_size=ROLLOUT, n_critic_updates=1)
    assert max(learn(model, 6, PilotCallback())) == 1e-3
    assert len(caplog.records) == 1


def test_a_schedule_that_another_callback_sets_is_named_once(caplog):
    class Rival(callbacks.ConvertCallback):
        def _on_rollout_end(self):
            self.model.lr_schedule = lambda _: 0.01

    assert learn(model_of(), 4, [PilotCallback(controller="linear"), Rival(None)]) == [0.01] * 4
    assert caplog.text.count("overwrites") == 1


def test_one_callback_keeps_only_its_latest_run():
    model, pilot, runs = model_of(n_epochs=1), PilotCallback(), weakref.WeakSet()
    for _ in range(5):
        learn(model, 1, pilot, reset_num_timesteps=False)
        runs.add(pilot.run)
    gc.collect()
    assert list(runs) == [pilot.run]


def test_a_misspelt_keyword_is_refused_at_once():
    with pytest.raises(TypeError, match="horizen"):
        PilotCallback(horizen=3)


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.A2C])
def test_advice_is_logged_and_leaves_training_as_it_is(algorithm, tmp_path, address, admin, caplog):
    def trained(pilot):
        model = model_of(algorithm, learning_rate=lambda left: 1e-4 * (1 + left))
        model.set_logger(sb3.common.logger.configure(str(tmp_path), ["csv"]))
        rates = learn(model, 4, pilot, log_interval=1)
        model = reloaded(model, tmp_path / "model.zip")
        rates += learn(model, 2, pilot, reset_num_timesteps=False)
        return rates, model.policy.parameters_to_vector().tolist()

    pilot = PilotCallback(advise=True, labels={"seed": 0}, address=address)
    assert trained(None) == trained(pilot)
    with (tmp_path / "progress.csv").open() as file:
        assert float(list(csv.DictReader(file))[-1]["lrpilot/advice"]) > 2e-4
    run = admin.find(pilot.run.id)
    assert (run.latest.decision.step, dict(run.spec.labels)) == (6, {"seed": "0"})
    assert ["KL suggests about" in line for line in caplog.messages] == [True, True]
