import copy

import pytest

from tests.support import library

torch, gym, sb3 = library("torch"), library("gymnasium"), library("stable_baselines3")
contrib, callbacks = library("sb3_contrib"), library("stable_baselines3.common.callbacks")
PilotCallback = library("lrpilot.integrations.sb3").PilotCallback
RATE, STARTS = 2e-4, 10
ALGORITHMS = [sb3.DQN, sb3.SAC, sb3.TD3, sb3.DDPG, contrib.QRDQN, contrib.TQC, contrib.CrossQ]


def env_for(algorithm):
    discrete = algorithm in (sb3.DQN, contrib.QRDQN)
    return gym.make("CartPole-v1" if discrete else "Pendulum-v1", max_episode_steps=7)


def model_of(algorithm=sb3.DQN, **options):
    options = {"train_freq": 1, "learning_rate": RATE, "learning_starts": STARTS, **options}
    small = {"buffer_size": 2000, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}}
    return algorithm("MlpPolicy", env_for(algorithm), seed=0, **small, **options)


def learn(model, timesteps, callback, **options):
    """The rate of each gradient step on Q."""
    rates, optimizer = [], getattr(model.policy, "critic", model.policy).optimizer
    with optimizer.register_step_pre_hook(lambda o, *_: rates.append(o.param_groups[0]["lr"])):
        model.learn(timesteps, callback, **options)
    return rates


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_is_steered_by_its_q_step(algorithm, address, admin, caplog):
    pilot = PilotCallback(address=address)
    rates = learn(model_of(algorithm), STARTS + 12, pilot)
    (history,) = admin.history([pilot.run.id])
    assert rates == [step.decision.rate for step in history.steps]
    assert all(0 < step.observation.q_step < 1 for step in history.steps[1:])
    assert max(rates) > 2 * RATE
    assert not caplog.records


@pytest.mark.parametrize("algorithm", [sb3.DQN, sb3.SAC, contrib.CrossQ])
def test_measuring_leaves_training_as_it_was(algorithm):
    def weights(callback):
        return (
            model_of(algorithm).learn(STARTS + 8, callback).policy.parameters_to_vector().tolist()
        )

    assert weights(PilotCallback(controller="constant")) == weights(None)


@pytest.mark.parametrize("gradient_steps", [1, 3])
def test_the_q_step_is_one_updates_change_over_the_td_error(gradient_steps, address, observations):
    """The buffer holds one transition, so every batch is that."""
    model = model_of(learning_starts=0, gradient_steps=gradient_steps)
    networks = [copy.deepcopy(model.q_net)]
    model.policy.optimizer.register_step_post_hook(
        lambda *_: networks.append(copy.deepcopy(model.q_net))
    )
    model.learn(2, pilot := PilotCallback(controller="constant", address=address))
    buffer = model.replay_buffer
    state, later = torch.tensor(buffer.observations[0]), torch.tensor(buffer.next_observations[0])
    before, after = (q(state)[0, buffer.actions[0].item()].item() for q in networks[:2])
    error = 1 + 0.99 * networks[0](later).max().item() - before
    expected = abs((after - before) / error)
    assert observations(pilot.run.id)[1].q_step == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"train_freq": 4},
        {"train_freq": 7, "gradient_steps": -1},
        {"train_freq": (1, "episode"), "gradient_steps": 2},
        {"train_freq": (5, "episode")},
    ],
    ids=str,
)
def test_a_decay_ends_with_training_however_it_is_paced(options, caplog):
    pilot = PilotCallback(controller="linear")
    rates = learn(model_of(**options), 250, pilot)
    assert rates == sorted(rates, reverse=True)
    assert rates[0] > 0.9 * RATE
    assert 0.01 * RATE < rates[-1] < 0.1 * RATE
    assert not caplog.records


def test_a_checkpoint_from_the_middle_resumes_the_decay(tmp_path):
    saver = callbacks.CheckpointCallback(71, tmp_path, "model", save_replay_buffer=True)
    rates = learn(model_of(), 120, [saver, PilotCallback(controller="linear")])
    model = sb3.DQN.load(tmp_path / "model_71_steps", env_for(sb3.DQN))
    model.load_replay_buffer(tmp_path / "model_replay_buffer_71_steps.pkl")
    resumed = learn(model, 49, PilotCallback(controller="linear"), reset_num_timesteps=False)
    assert resumed == rates[-49:]


def test_many_short_calls_of_learn_all_train_at_real_rates():
    model, pilot = model_of(learning_starts=0), PilotCallback()
    legs = [learn(model, 3, pilot, reset_num_timesteps=False) for _ in range(10)]
    assert min(map(min, legs)) > RATE / 2


@pytest.mark.parametrize(
    ("controller", "options", "warnings"),
    [("slope", {"sigma": 0.1}, 0), ("backoff", {}, 0), ("constant", {}, 0), ("kl", {}, 1)],
)
def test_other_controllers_set_the_rate(controller, options, warnings, caplog):
    pilot = PilotCallback(controller=controller, options=options)
    assert learn(model_of(), STARTS + 10, pilot)[-1] == pilot.run.rate
    assert (pilot.run.decision.step, len(caplog.records)) == (10, warnings)


@pytest.mark.parametrize("algorithm", [sb3.DQN, sb3.SAC])
def test_advice_leaves_training_as_it_is(algorithm):
    def trained(pilot):
        model = model_of(algorithm, learning_rate=lambda left: RATE * (1 + left) / 2)
        return learn(model, STARTS + 12, pilot), model.policy.parameters_to_vector().tolist()

    assert trained(None) == trained(pilot := PilotCallback(advise=True))
    assert pilot.run.advice > 2 * RATE
