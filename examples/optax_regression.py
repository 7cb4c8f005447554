"""A small network under Optax's Adam. The jitted update takes each new rate without recompiling.

Run it as `python examples/optax_regression.py`. Set LRPILOT_ADDRESS to use a service.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import lrpilot

UPDATES, START_RATE = 1500, 1e-3
rng = np.random.default_rng(0)
params = {"hidden": rng.normal(size=(2, 64)), "bias": rng.normal(size=64), "out": np.zeros(64)}
params = jax.tree.map(jnp.float32, params)
optimizer = optax.inject_hyperparams(optax.adam, hyperparam_dtype=jnp.float32)(START_RATE)
state = optimizer.init(params)


def error(params, x):
    prediction = jnp.tanh(x @ params["hidden"] + params["bias"]) @ params["out"]
    return jnp.mean((prediction - jnp.sin(3 * x[:, 0]) * x[:, 1]) ** 2)


@jax.jit
def update(params, state, x, rate):
    state = optax.tree_utils.tree_set(state, learning_rate=jnp.float32(rate))
    gradient = jax.grad(error)(params, x)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(params, updates), state, gradient


held_out = rng.uniform(-1, 1, (1000, 2))
print(f"before: {error(params, held_out):.5f}")
with lrpilot.start(
    "optax-regression", rate=START_RATE, learner="supervised", horizon=UPDATES
) as run:
    for _ in range(UPDATES):
        params, state, gradient = update(params, state, rng.uniform(-1, 1, (64, 2)), run.rate)
        run.step(params=params, gradient=gradient)
print(f"after: {error(params, held_out):.5f}")
