"""A jitted PPO on gymnax's CartPole, vmapped over seeds. Each seed has a run, and all step at once.

Run it as `python examples/jax_ppo.py`. Set LRPILOT_ADDRESS to use a service.
"""

import gymnax
import jax
import jax.numpy as jnp
import optax

import lrpilot

SEEDS, ITERATIONS, ENVS, STEPS, EPOCHS = 3, 40, 16, 64, 8
RATE, GAMMA, LAMBDA, CLIP = 1e-5, 0.99, 0.95, 0.2
env, _ = gymnax.make("CartPole-v1")
optimizer = optax.scale_by_adam()  # The rate is an argument of `iterate`, so nothing recompiles.


def begin(key):
    key, actor_key, critic_key, env_key = jax.random.split(key, 4)
    params = {
        name: (jax.random.normal(layer_key, (4, 64)), jnp.zeros(64), jnp.zeros((64, outputs)))
        for name, layer_key, outputs in (("actor", actor_key, 2), ("critic", critic_key, 1))
    }
    return params, optimizer.init(params), jax.vmap(env.reset)(jax.random.split(env_key, ENVS)), key


def network(layers, x):
    return jnp.tanh(x @ layers[0] + layers[1]) @ layers[2]


def log_prob(params, states, actions):
    logits = network(params["actor"], states)
    return -optax.softmax_cross_entropy_with_integer_labels(logits, actions)


def iterate(carry, rate):
    """One rollout and its update, for one seed."""
    params, moments, envs, key = carry

    def act(envs, key):
        action_key, env_key = jax.random.split(key)
        action = jax.random.categorical(action_key, network(params["actor"], envs[0]))
        keys = jax.random.split(env_key, ENVS)
        *later, reward, terminated, truncated, _ = jax.vmap(env.step)(keys, envs[1], action)
        return tuple(later), (envs[0], action, reward, 1.0 - (terminated | truncated))

    keys = jax.random.split(key, STEPS + 1)
    envs, (states, actions, rewards, alive) = jax.lax.scan(act, envs, keys[1:])
    values = network(params["critic"], jnp.concatenate([states, envs[0][None]]))[..., 0]
    errors = 0.1 * rewards + GAMMA * alive * values[1:] - values[:-1]
    _, advantages = jax.lax.scan(
        lambda later, now: (now[0] + GAMMA * LAMBDA * now[1] * later,) * 2,
        jnp.zeros(ENVS),
        (errors, alive),
        reverse=True,
    )
    gain, before = jax.nn.standardize(advantages, axis=None), log_prob(params, states, actions)

    def loss(params):
        ratio = jnp.exp(log_prob(params, states, actions) - before)
        surrogate = jnp.minimum(ratio * gain, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * gain)
        miss = network(params["critic"], states)[..., 0] - advantages - values[:-1]
        return jnp.mean(0.5 * miss**2 - surrogate)

    def epoch(_, learner):
        direction, moments = optimizer.update(jax.grad(loss)(learner[0]), learner[1])
        return optax.tree_utils.tree_add_scale(learner[0], -rate, direction), moments

    params, moments = jax.lax.fori_loop(0, EPOCHS, epoch, (params, moments))
    change = log_prob(params, states, actions) - before
    mean_return = rewards.sum() / jnp.maximum((1 - alive).sum(), 1)
    return (params, moments, envs, keys[0]), (jnp.mean(jnp.expm1(change) - change), mean_return)


iterate_all = jax.jit(jax.vmap(iterate))
carry = jax.jit(jax.vmap(begin))(jax.random.split(jax.random.key(0), SEEDS))
runs = [
    lrpilot.start("jax-ppo", rate=RATE, learner="on-policy", horizon=ITERATIONS)
    for _ in range(SEEDS)
]
rates, history = [run.rate for run in runs], []
for _ in range(ITERATIONS):
    carry, measured = iterate_all(carry, jnp.float32(rates))
    kls, returns = jax.device_get(measured)
    rates = lrpilot.step_many(runs, kl=kls, episode_return=returns)
    history.append(returns.mean())
for run in runs:
    run.close()

print(f"before: {history[0]:.0f}")
print(f"after: {history[-1]:.0f}")
