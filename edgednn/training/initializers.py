"""First weights. They are assigned, not named in the layers, so that plain Keras can load the saved model."""

import math

import numpy as np

from edgednn.training.backend import keras
from edgednn.training.recipe import Initializer
from firmware_sim.kernels import Array


def initial_kernel(name: Initializer, scale: float, shape: tuple[int, ...], seed: int) -> Array:
    """A kernel whose last axis is its units."""
    stock = keras.initializers
    match name:
        case "positive_unitball":
            weights = np.asarray(stock.RandomUniform(0, 1, seed)(shape))
            normalised: Array = weights / weights.sum(axis=tuple(range(len(shape) - 1)))
            return normalised
        case "bilinear":
            # Every tap pattern is the interpolation tent. The channels mix at random, or all units would stay alike.
            tent = math.prod(np.ix_(*map(_tent, shape[:-2])), start=np.ones(()))
            mixing = initial_kernel("msra", scale, shape[-2:], seed)
            return np.asarray(np.multiply.outer(tent / tent.sum(), mixing), np.float32)
    initializer = {
        "constant": stock.Constant(scale),
        "gaussian": stock.RandomNormal(0, scale, seed),
        "uniform": stock.RandomUniform(-scale, scale, seed),
        "xavier": stock.GlorotUniform(seed),
        "msra": stock.HeNormal(seed),
    }[name]
    return np.asarray(initializer(shape))


def _tent(taps: int) -> Array:
    return np.bartlett(taps + 2)[1:-1]
