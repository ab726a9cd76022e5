"""What a public model is: its family, by its structure, and what its file says of itself."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from edgednn import readers
from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.inputs.image.preprocessing import Declared
from edgednn.options import Options
from edgednn.outputs.base import Output
from edgednn.readers.source import Source
from edgednn.readers.trimming import read_trimmed, trimming_notes
from edgednn.recognition import metadata
from edgednn.recognition.described import Described, anchors_hint, describe


@dataclass(frozen=True, eq=False)
class Known:
    """What is known of a source before any sample is run."""

    # It spans all the source's tensors.
    output: Output | None = None
    labels: tuple[str, ...] = ()
    # Class names to use where nothing else gives any.
    presumed_labels: tuple[str, ...] = ()
    declared: Declared = field(default_factory=Declared)
    notes: tuple[str, ...] = ()


NOTHING = Known()


def read(path: Path, options: Options) -> tuple[Source, Known]:
    """The source to compile. A tail that only decodes is cut off, unless the user has chosen the outputs."""
    source: Source | UnsupportedLayers
    try:
        source = read_trimmed(path, options.input_size, options.part)
    except UnsupportedLayers as refusal:
        source = refusal
    described, hints = None, []
    if options.anchors or not options.part.outputs:
        as_exported = source if isinstance(source, Source) and not source.resized else _as_exported(path, options)
        described = as_exported and describe(as_exported, options)
        hints = anchors_hint(as_exported) if as_exported and not (described or options.anchors) else []
    if described:
        source = readers.read(path, options.input_size, inputs=described.part.input, outputs=described.part.outputs)
    elif isinstance(source, UnsupportedLayers):
        source.args = ("\n  ".join((str(source), *hints)),)
        raise source
    said = metadata.read(source)
    known = Known(labels=said.labels, declared=said.declared, notes=(*trimming_notes(source, options.part), *hints))
    return source, _with_family(known, described, source) if described else known


def _with_family(known: Known, described: Described, source: Source) -> Known:
    output, own, usual = described.at_size(source.graph), known.declared, described.declared
    declared = replace(own if own.preprocessing else usual, fit=own.fit or usual.fit)
    return replace(
        known,
        output=output,
        presumed_labels=described.labels or metadata.usual_labels(output.classes),
        declared=declared,
        notes=(*known.notes, described.note),
    )


def _as_exported(path: Path, options: Options) -> Source | None:
    """At the size for which its tail's constants were made, and as far as it can be read."""
    for size in dict.fromkeys((None, options.input_size)):
        part = options.part
        # One refusal can hide the next, since nothing behind a refused layer is tried.
        while True:
            try:
                return read_trimmed(path, size, part)
            except UnsupportedLayers as refusal:
                outline = readers.read_outline(path).cut(part)
                readable = outline.before({problem.layer for problem in refusal.problems})
                shorter = replace(part, outputs=readable)
                if not readable or shorter == part or outline.cut(shorter).heads() != outline.heads():
                    break
                part = shorter
            except EdgeDNNError:
                break
    return None
