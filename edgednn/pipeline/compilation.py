"""One target's half of the pipeline: compile, and judge the fit."""

from dataclasses import dataclass

from edgednn.errors import TooLarge, UnsupportedLayers
from edgednn.options import Options
from edgednn.pipeline.preparation import Prepared
from edgednn.pipeline.sizing import with_largest_size
from edgednn.readers.hints import with_cutting_hint
from edgednn.targets.base import Compiled, Target
from edgednn.targets.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Candidate:
    """A compiled file that is still in memory."""

    target: Target
    compiled: Compiled
    verdict: Verdict
    # What its user should know.
    caveats: tuple[str, ...]


def compile_for(target: Target, prepared: Prepared, options: Options) -> Candidate:
    try:
        compiled = target.compile(prepared.feed, prepared.outputs, options)
    except TooLarge as refusal:
        raise with_largest_size(refusal, target, prepared, options) from None
    except UnsupportedLayers as refusal:
        raise with_cutting_hint(refusal, prepared.source.outline.cut(prepared.source.part)) from None
    verdict = target.verdict(compiled.data, prepared, options)
    return Candidate(target, compiled, verdict, (*compiled.notes, *target.caveats(prepared)))
