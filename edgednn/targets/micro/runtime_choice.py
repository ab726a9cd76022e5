"""Which build of TFLite Micro a file is for, and what its user should know about that."""

from collections.abc import Iterator

from edgednn.errors import EdgeDNNError
from edgednn.targets.micro.planning import overlaps_tensors
from firmware_sim.formats.tflite import Model
from firmware_sim.micro.arena import PLAN_METADATA
from firmware_sim.micro.forms import Form
from firmware_sim.micro.runtimes import ANY, REFERENCE, RUNTIMES, Runtime, written_for


def named_runtime(name: str | None, overlap: bool = False) -> Runtime:
    name = name and name.lower()
    if name and name not in RUNTIMES:
        raise EdgeDNNError(f"There is no runtime {name!r}. Choose {', '.join(RUNTIMES)}.")
    if name and overlap and RUNTIMES[name] is not REFERENCE:
        raise EdgeDNNError(
            f"A memory plan that overlaps tensors is for the reference kernels only: with --runtime {name} it would "
            "give wrong answers. Convert without --overlap."
        )
    return RUNTIMES[name] if name else ANY


def runtime_of(model: Model, name: str | None = None) -> Runtime:
    """The one that the user names now, or else the one that the file was converted for."""
    named = named_runtime(name, overlaps_tensors(model))
    return REFERENCE if overlaps_tensors(model) else named if name else written_for(model)


def hazards(model: Model, runtime: Runtime) -> Iterator[str]:
    """What builds of this runtime may make of the file."""
    if forms := runtime.misread(model):
        listed = "".join(f"\n  {form.noun}: on {form.wrong_on}" for form in forms)
        yield f"Some builds of TFLite Micro get this file wrong. edgednn convert rewrites it without these:{listed}"
    if runtime is REFERENCE and set(ANY.misread(model)) - {Form.EXPOSED_OPTIONS, Form.LONG_INNER_SOFTMAX}:
        yield "The .tflite is for a current tflite-micro. Older reference kernels may give wrong answers with no error."
    compiled_by_vela = any(operator.kind == "CUSTOM:ethos-u" for operator in model.operators)
    if PLAN_METADATA in model.metadata and not (runtime.takes_offline_plan or compiled_by_vela):
        yield f"Vela would turn the file's offline memory plan into a wrong one. Convert with --runtime {runtime.name}."
    if any(operator.kind == "BATCH_MATMUL" for operator in model.operators):
        yield "The .tflite has BATCH_MATMUL, so it needs a TFLite Micro from 2024 on. The Arduino libraries lack it."
