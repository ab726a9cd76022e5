"""Weighing the user's options against the evidence."""

import math
from dataclasses import dataclass, replace

from edgednn import progress
from edgednn.errors import EdgeDNNError
from edgednn.graph.ops import Shape
from edgednn.manifest import Preprocessing
from edgednn.pipeline.input_range import conventions
from edgednn.pipeline.input_range import evidence as sources
from edgednn.pipeline.input_range.conventions import as_options, describe
from edgednn.pipeline.input_range.evidence import Clue
from edgednn.pipeline.input_range.trial import Trial
from edgednn.readers.source import Source
from firmware_sim.kernels import Array

# The standard errors by which labelled images must favour another range to overrule...
_NOTHING = 0.0
_A_GUESS = 1.0
_A_CLUE = 2.0
_THE_USER = 3.0


@dataclass(frozen=True)
class Request:
    """The user's options."""

    input_range: tuple[float, float] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    force: bool = False


@dataclass(frozen=True)
class Decision:
    preprocessing: Preprocessing
    # Completes "It comes from ...".
    evidence: str
    # The model tells the images' classes apart, but numbers them in another order than their labels do.
    misnumbered: bool = False


def decide(
    source: Source,
    image: Shape,
    request: Request,
    recorded: Preprocessing | None = None,
    images: Array | None = None,
    labels: Array | None = None,
    numbered: bool = True,
) -> Decision:
    """How pixels become the source's input. `images` are uint8 [N, *image] in RGB, `labels` their classes.

    Unless `numbered`, the labels only tell which images belong together.
    """
    channels = image[-1]
    stated = _stated(request, channels)
    if recorded:
        return _against_record(stated, request, recorded, channels)
    if stated and request.force:
        return Decision(stated, "your options, forced")

    with progress.task("Finding the input range"):
        graph = source.graph
        built_in = sources.own_scaling(graph, channels) or sources.input_qparams(graph, channels)
        clue = built_in or sources.batch_statistics(graph, image, images)
        expected = stated or (clue.suggestion if clue else None)
        given = Trial.of(graph, images, labels) if numbered or not expected else None
        trial = given and _in_model_order(given, numbered, expected, _guess(source, None, channels), channels)
        if stated:
            decision = _checked(Decision(stated, "your options"), clue, trial, channels)
        elif built_in:
            decision = Decision(_ordered(built_in.suggestion, request.bgr), built_in.origin)
            if trial and not request.bgr:
                decision = _by_trial(decision, trial, [], _A_CLUE, channels)
            decision = decision if request.force else _checked(decision, None, trial, channels)
        else:
            decision = _inferred(source, request, clue, trial, channels)
        return replace(decision, misnumbered=numbered and trial is not given)


def _in_model_order(
    trial: Trial, numbered: bool, expected: Preprocessing | None, guess: Decision, channels: int
) -> Trial | None:
    """Folders may hold only some classes, or sort in another order than the model's, and still be evidence."""
    usual = conventions.usual(channels)
    suspects = [expected] if expected else [guess.preprocessing, *usual]
    if not numbered:
        return trial.renumbered(suspects)
    if any(map(trial.works, suspects)):
        return trial
    renumbered = trial.renumbered(suspects)
    return renumbered if renumbered and not any(map(trial.works, usual)) else trial


def _stated(request: Request, channels: int) -> Preprocessing | None:
    problems = []
    if request.bgr and channels != 3:
        problems.append(f"--bgr needs three channels, but the model takes {channels}.")
    for name, values in (("mean", request.mean), ("std", request.std)):
        if values is not None and len(values) not in (1, channels):
            problems.append(
                f"--{name} has {len(values)} values. Give one, or one per channel: the model has {channels}."
            )
    span, mean, std = request.input_range, tuple(request.mean or (0.0,)), tuple(request.std or (1.0,))
    if not all(map(math.isfinite, (*(span or ()), *mean, *std))):
        problems.append("--input-range, --mean and --std must be finite numbers.")
    if span and span[0] == span[1]:
        problems.append("--input-range needs two different ends, as in 0:1.")
    if min(std) <= 0:
        problems.append("--std must be above zero.")
    if problems:
        raise EdgeDNNError("\n".join(problems))
    if not (span or request.mean or request.std):
        return None
    # Without a range, a mean of 127.5 can only be meant in pixel values.
    low, high = span or (0.0, 255.0 if max(*mean, *std) > 2 else 1.0)
    return Preprocessing((low, high), mean, std, request.bgr)


def _against_record(stated: Preprocessing | None, request: Request, recorded: Preprocessing, channels: int) -> Decision:
    origin = "what `edgednn train` recorded"
    wanted = replace(stated or _ordered(recorded, request.bgr), fit=recorded.fit, background=recorded.background)
    if conventions.equivalent(wanted, recorded, channels):
        return Decision(recorded, origin)
    if not request.force:
        raise _contradiction(Decision(wanted, "your options"), recorded, origin)
    return Decision(wanted, "your options, forced")


def _presumable(source: Source, channels: int) -> bool:
    return source.format == "keras" or channels == 1


def _guess(source: Source, clue: Clue | None, channels: int) -> Decision:
    if clue:
        return Decision(clue.suggestion, clue.origin)
    # With nothing to presume, the guess only breaks ties. Channels come first in models from PyTorch.
    torchvision = source.channels_first and channels == 3 and not _presumable(source, channels)
    usual = conventions.IMAGENET if torchvision else conventions.UNIT
    return Decision(usual, "the default, as the model holds no evidence; --input-range sets another")


def _inferred(source: Source, request: Request, clue: Clue | None, trial: Trial | None, channels: int) -> Decision:
    presumable = clue or _presumable(source, channels)
    guess = _guess(source, clue, channels)
    guess = replace(guess, preprocessing=_ordered(guess.preprocessing, request.bgr))
    if trial:
        candidates = [_ordered(convention, request.bgr) for convention in conventions.usual(channels)]
        decision = _by_trial(
            guess, trial, candidates, _A_CLUE if presumable else _A_GUESS, 0 if request.bgr else channels
        )
        if decision != guess:
            return decision
        if trial.works(guess.preprocessing):
            tried = f"your labelled images ({trial.tally(guess.preprocessing)})"
            return Decision(guess.preprocessing, f"{tried} and {clue.origin}" if clue else tried)
    if presumable:
        return guess
    hint = "The labelled images did not settle it. Give" if trial else "Give --data with a folder per class, or"
    raise EdgeDNNError(
        "Nothing in the model tells which input range it was trained on, and a wrong one gives wrong answers.\n"
        f"{hint} the options that match its training. The usual ones:\n{conventions.usual_options(channels)}"
    )


def _by_trial(guess: Decision, trial: Trial, rivals: list[Preprocessing], doubt: float, channels: int) -> Decision:
    """The best of the guess and its rivals and then, with three channels, the better order of them."""
    best = trial.winner(guess.preprocessing, rivals, doubt)
    if best != guess.preprocessing:
        best = trial.winner(best, (rival for rival in rivals if rival != guess.preprocessing), _NOTHING)
    if channels == 3:
        best = trial.winner(best, [replace(best, bgr=not best.bgr)], max(doubt, _A_CLUE))
    if best == guess.preprocessing:
        return guess
    beaten = f"{describe(guess.preprocessing)} gets {trial.tally(guess.preprocessing)}"
    return Decision(best, f"your labelled images ({trial.tally(best)}; {beaten})")


def _checked(decision: Decision, clue: Clue | None, trial: Trial | None, channels: int) -> Decision:
    used = decision.preprocessing
    if clue and clue.rules_out(used):
        # Frozen layers keep the statistics of an earlier training, so labelled images have the last word.
        vindicated = trial and trial.works(used) and not trial.beats(clue.suggestion, used, _A_GUESS)
        if not vindicated:
            raise _contradiction(decision, clue.suggestion, clue.origin)
    if trial:
        rivals = [rival for rival in conventions.usual(channels) if not conventions.equivalent(rival, used, channels)]
        better = _by_trial(decision, trial, rivals, _THE_USER, channels)
        if better != decision:
            raise _contradiction(decision, better.preprocessing, better.evidence)
    return decision


def _ordered(preprocessing: Preprocessing, bgr: bool) -> Preprocessing:
    return replace(preprocessing, bgr=True) if bgr else preprocessing


def _contradiction(used: Decision, better: Preprocessing, evidence: str) -> EdgeDNNError:
    return EdgeDNNError(
        f"The input range {describe(used.preprocessing)}, from {used.evidence}, would give wrong answers.\n"
        f"  The evidence for {describe(better)} is {evidence}.\n"
        f"  Use {as_options(better)}, or add --force if you are sure."
    )
