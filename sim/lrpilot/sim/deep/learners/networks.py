"""Networks of two hidden layers, as plain lists of arrays."""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

Network = list[tuple[Array, Array]]  # Each layer's weights and biases.


def network(key: Array, inputs: int, width: int, outputs: int, output_gain: float = 1.0) -> Network:
    """Normal weights of variance 1 / inputs, and no bias."""
    shapes = itertools.pairwise((inputs, width, width, outputs))
    layers = zip(jax.random.split(key, 3), shapes, (1.0, 1.0, output_gain), strict=True)
    return [
        (jax.random.normal(key, shape) * gain / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for key, shape, gain in layers
    ]


def forward(layers: Network, x: Array, activation: Callable[[Array], Array] = jax.nn.relu) -> Array:
    for weights, biases in layers[:-1]:
        x = activation(x @ weights + biases)
    weights, biases = layers[-1]
    return x @ weights + biases
