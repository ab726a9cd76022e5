"""A SavedModel folder, by way of TensorFlow's own converter to a float TFLite model. The model is never called."""

import contextlib
import io
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.readers import tflite
from edgednn.readers.dataflow.walk import SourceProgram
from firmware_sim.units import byte_size

# Loading a SavedModel runs the part of it that restores variables, so ops with any other effect are refused first.
_HARMLESS_PREFIXES = ("Assert", "Assign", "Random", "Resource", "Restore", "Stateful", "TruncatedNormal", "Var")
_HARMLESS = ("DisableCopyOnRead", "If", "IsVariableInitialized", "ReadVariableOp", "While")
_FILE_READERS = ("ImmutableConst", "MatchingFiles", "ReadFile")
_CHECKPOINT_WRITERS = ("MergeV2Checkpoints", "SaveV2")


def open_model(path: Path) -> contextlib.nullcontext[SourceProgram]:
    folder = path if path.is_dir() else path.parent
    if find_spec("tensorflow") is None:
        raise EdgeDNNError(
            f"{folder} is a SavedModel, and reading one takes TensorFlow. Install it with `pip install tensorflow`, "
            "or save the model as .keras, .h5 or .tflite, which need nothing more."
        )
    files = [folder / "saved_model.pb", *folder.glob("variables/*")]
    if sum(file.stat().st_size for file in files) > limits.FILE_BYTES:
        raise EdgeDNNError(f"{folder} takes more than the limit of {byte_size(limits.FILE_BYTES)}.")
    if any(folder.resolve() not in file.resolve().parents for file in files):
        raise EdgeDNNError(f"{folder} has links to files outside it. Copy those files into the folder.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    program = tflite.parse(_to_tflite(folder), str(folder))
    # The converter shuffles the outputs. TensorFlow orders them by name, and output_10 belongs after output_9.
    numbered = all(port.name.removeprefix("output_").isdecimal() for port in program.outline.outputs)
    outputs = sorted(program.outline.outputs, key=lambda port: (numbered * len(port.name), port.name))
    program.outline = replace(program.outline, outputs=outputs)
    return contextlib.nullcontext(program)


def _to_tflite(folder: Path) -> bytes:
    import tensorflow as tf

    try:
        if effects := _ops_with_effects(folder):
            raise EdgeDNNError(
                f"{folder} has operations that reach outside the model ({', '.join(sorted(effects))}), so it is not "
                "loaded. Export the network alone."
            )
        with contextlib.redirect_stdout(io.StringIO()):
            signatures = list(tf.saved_model.load(str(folder)).signatures)
            chosen = ["serving_default"] if "serving_default" in signatures else signatures[:1]
            return bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder), chosen).convert())
    except EdgeDNNError:
        raise
    except Exception as error:  # TensorFlow's errors share no narrower base class.
        raise EdgeDNNError(
            f"TensorFlow cannot convert {folder}: {str(error).strip():.400}\n"
            "If the folder is whole, save the model as .keras to have the offending layers named."
        ) from error


def _ops_with_effects(folder: Path) -> set[str]:
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow.python.framework import op_def_registry

    model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    used = set()
    for meta in model.meta_graphs:
        graph = meta.graph_def
        placed = [(node.name.startswith("save"), node.op) for node in graph.node]
        for function in graph.library.function:
            placed += [("_traced_save_" in function.signature.name, node.op) for node in function.node_def]
        # Every SavedModel carries the routine that wrote its checkpoint, which loading leaves alone.
        used |= {op for in_saver, op in placed if not (in_saver and op in _CHECKPOINT_WRITERS)}
    stateful = {op for op in used if getattr(op_def_registry.get(op), "is_stateful", False) or op in _FILE_READERS}
    return {op for op in stateful if op not in _HARMLESS and not op.startswith(_HARMLESS_PREFIXES)}
