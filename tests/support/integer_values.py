"""What the quantizer intends, to compare targets with."""

import numpy as np

from edgednn.quantize.simulation import kernel


def simulate(quantized, batch):
    """Every node's real value as the integer model has it, but for how a target rounds within one node."""
    return quantized.graph.walk(np.asarray(batch, np.float32), lambda node, x: kernel(quantized, node)(*x))
