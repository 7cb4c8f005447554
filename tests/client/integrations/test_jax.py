import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest

import lrpilot
from tests.support import library

jax, optax = library("jax"), library("optax")
jnp = jax.numpy


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: object
    bias: object
    key: object


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("side", [3, 500], ids=["whole", "sampled"])
def test_a_pytree_of_any_float_type_gives_its_distance(dtype, side, address, observations):
    def tree(value):
        layer = Layer(jnp.full((side, side), value, dtype), None, jax.random.key(0))
        return {"layers": (layer,), "count": jnp.int32(1000 * value)}

    with lrpilot.start(rate=0.1, params=tree(1), address=address) as run:
        run.step(params=tree(3), loss=jnp.array(0.5, dtype))
    (seen,) = observations(run.id)
    assert seen.distance == pytest.approx(2 * side)
    assert seen.loss == 0.5


def test_a_jitted_update_takes_each_new_rate_without_recompiling():
    optimizer = optax.inject_hyperparams(optax.sgd)(learning_rate=0.5)
    traces = []

    @jax.jit
    def update(params, state):
        traces.append(None)
        updates, state = optimizer.update(jnp.ones(2), state)
        return optax.apply_updates(params, updates), state

    params = jnp.zeros(2)
    state = optimizer.init(params)
    with lrpilot.start(rate=0.5, controller="linear", horizon=4) as run:
        for _ in range(4):
            params, state = update(params, state)
            rate = run.step(params=params)
            state = optax.tree_utils.tree_set(state, learning_rate=jnp.float32(rate))
    assert len(traces) == 1
    assert params.tolist() == [-(0.5 + 0.375 + 0.25 + 0.125)] * 2


def test_the_recipe_trains_bfloat16_parameters_as_plain_adam_does():
    def train(optimizer, set_rate):
        params = jnp.ones(3, jnp.bfloat16)
        state = optimizer.init(params)
        for _ in range(5):
            updates, state = optimizer.update(params * jnp.bfloat16([1, 0, -2]), set_rate(state))
            params = optax.apply_updates(params, updates)
        return params.astype(float).tolist()

    with lrpilot.start(rate=0.1, controller="constant") as run:
        injected = optax.inject_hyperparams(optax.adam, hyperparam_dtype=jnp.float32)(run.rate)
        rate = jnp.float32(run.step())
    ours = train(injected, lambda state: optax.tree_utils.tree_set(state, learning_rate=rate))
    assert ours == pytest.approx(train(optax.adam(0.1), lambda state: state), abs=0.02)


def test_donating_the_parameters_leaves_the_anchor_alone(address, observations):
    advance = jax.jit(lambda params: params + 1, donate_argnums=0)
    params = jnp.zeros(400)
    with lrpilot.start(rate=0.1, params=params, address=address) as run:
        run.step(params=advance(params))
        with pytest.raises(lrpilot.InvalidInputError, match="deleted"):
            run.step(params=params)
    assert observations(run.id)[0].distance == 20


@pytest.mark.parametrize("signal", ["params", "loss"])
def test_a_step_inside_jit_is_refused(signal):
    with (
        lrpilot.start(rate=0.1) as run,
        pytest.raises(lrpilot.InvalidInputError, match=r"(?i)trace"),
    ):
        jax.jit(lambda value: run.step(**{signal: value}))(np.float32(1))


SHARDED = """
import jax, numpy as np
from lrpilot.sampling import Sampler

arrays = [np.random.rand(600, 500).astype("f"), np.ones((), "f"), np.random.rand(4).astype("f")]
for mesh in jax.sharding.Mesh(jax.devices(), ["x"]), jax.make_mesh((2,), ("x",)):
    layouts = [jax.sharding.NamedSharding(mesh, jax.P(*axes)) for axes in (["x"], [], [])]
    sampler = Sampler(tuple(array.shape for array in arrays))
    same = np.array_equal(sampler.take(jax.device_put(arrays, layouts)), sampler.take(arrays))
    print(mesh.size, same)
"""


def test_arrays_spread_over_devices_give_the_same_sample():
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", SHARDED], env=environment, text=True)
    assert printed.split() == ["2", "True"] * 2
