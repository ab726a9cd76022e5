"""A target in one module: a device that runs the float graph, from a pickle."""

import pickle
from dataclasses import dataclass

import numpy as np

from edgednn.manifest import Encoding, Layout
from edgednn.targets.base import Compiled, Target
from edgednn.targets.costs import Costs, StepCost, by_layer
from edgednn.targets.verdict import Verdict
from firmware_sim.k210 import Milliseconds
from firmware_sim.model import Port

MAGIC = b"TOY!"


@dataclass
class ToyFirmware:
    graph: object
    format = "toy"

    def __post_init__(self):
        self.input, *self.outputs = (
            Port(node.shape, np.dtype(np.float32)) for node in (self.graph.input, *self.graph.outputs)
        )

    def run(self, batch):
        return self.graph.evaluate(batch)

    def trace(self, batch):
        return {}


class ToyTarget(Target):
    name, title, suffix, command, clock = "toy", "Toy chip", ".toy", "run", "on a toy"

    def compile(self, feed, outputs, options):
        layout = Layout("toy", Encoding(), (Encoding(),) * len(outputs))
        return Compiled(MAGIC + pickle.dumps(feed.graph), layout, ram=0)

    def unpack(self, path, content):
        return content if content.startswith(MAGIC) else None

    def load(self, data):
        return ToyFirmware(pickle.loads(data.removeprefix(MAGIC)))

    def verdict(self, data, model, options):
        return Verdict(True, "Anything fits a toy.", ())

    def costs(self, data, model, layout, source):
        time = Milliseconds(1, 1, 1)
        steps = (StepCost("all", "GRAPH", "CPU", (), (1,), macs=0, weight_bytes=0, live={}, milliseconds=time),)
        return Costs("toy", steps, by_layer(steps, (), source), time)


TOY = ToyTarget()
