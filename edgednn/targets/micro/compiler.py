"""The compiler for TensorFlow Lite Micro: a standard, fully int8 .tflite with an offline memory plan."""

from edgednn.graph.units import restoration, standardised
from edgednn.inputs.base import Feed
from edgednn.options import Options
from edgednn.outputs.base import Output
from edgednn.quantize import quantize
from edgednn.targets.base import Compiled
from edgednn.targets.micro.encoding import encode, in_own_units
from edgednn.targets.micro.lowering import lower
from edgednn.targets.micro.runtime_choice import named_runtime
from edgednn.targets.micro.scales import rules
from firmware_sim.micro.forms import Form


def compile_tflite(feed: Feed, outputs: tuple[Output, ...], options: Options) -> Compiled:
    runtime = named_runtime(options.runtime, options.overlap)
    per_tensor_dense = options.per_tensor_dense or Form.PER_CHANNEL_DENSE not in runtime.forms
    graph = lower(standardised(feed.graph, feed.units))
    quantized = quantize(graph, rules(graph, per_tensor_dense), feed.calibration)
    compiled = encode(quantized, options.overlap, feed.input.pixel_map, [output.name for output in outputs], runtime)
    return in_own_units(compiled, [restoration(node, feed.units) for node in feed.graph.outputs])
