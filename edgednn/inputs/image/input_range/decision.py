"""Weighing the user's options against the evidence."""

from dataclasses import dataclass, replace

from edgednn import progress
from edgednn.errors import EdgeDNNError
from edgednn.graph.ops import Shape
from edgednn.inputs.image.input_range import conventions
from edgednn.inputs.image.input_range.conventions import as_options, describe
from edgednn.inputs.image.input_range.evidence import (
    Evidence,
    batch_statistics,
    declaration,
    input_qparams,
    is_fine_tuned,
    own_scaling,
)
from edgednn.inputs.image.input_range.responses import responses, untrained
from edgednn.inputs.image.input_range.trial import Trial
from edgednn.inputs.image.preprocessing import Declared, Preprocessing
from edgednn.options import Options
from edgednn.readers.source import Source
from firmware_sim.kernels import Array

# The standard errors by which labelled images must favour another range to overrule...
_NOTHING = 0.0
_A_GUESS = 1.0
_EVIDENCE = 2.0
_THE_USER = 3.0


class UnknownInputRange(EdgeDNNError):
    """Only the user can tell."""

    def __init__(self, channels: int, tried_labels: bool) -> None:
        # The usual ones, by their options and who uses them.
        self.choices = conventions.usual_options(channels)
        hint = (
            "The labelled images did not settle it. Give" if tried_labels else "Give --data with a folder per class, or"
        )
        headline = (
            "Nothing in the model tells which input range it was trained on, and a wrong one gives wrong answers."
        )
        super().__init__(
            "\n  ".join((f"{headline}\n{hint} the options that match its training. The usual ones:", *self.choices))
        )


@dataclass(frozen=True)
class Decision:
    preprocessing: Preprocessing
    # Completes "It comes from ...".
    evidence: str


def decide(
    source: Source,
    shape: Shape,
    options: Options,
    recorded: Preprocessing | None = None,
    images: Array | None = None,
    class_ids: Array | None = None,
    numbered: bool = True,
    *,
    applied: Preprocessing | None = None,
    declared: Declared | None = None,
) -> Decision:
    """How pixels become the source's input. `images` are uint8 [N, *shape] in RGB, `class_ids` their classes.

    Unless `numbered`, the labels only tell which images belong together. `applied` is the preprocessing that the
    images came with, as floats.
    """
    channels = shape[-1]
    stated = _stated(options, channels)
    if recorded:
        origin = "what `edgednn train` recorded" if source.attachments else "the earlier conversion"
        return _against_record(stated, options, recorded, channels, origin)
    if stated and options.force:
        return Decision(stated, "your options, forced")

    with progress.task("Finding the input range"):
        graph = source.graph
        built_in = own_scaling(graph, channels) or input_qparams(graph, channels)
        built_in = declaration(declared, built_in, channels) if declared else built_in
        evidence = built_in or batch_statistics(graph, shape, images)
        if evidence and not built_in and is_fine_tuned(source):
            # The head may have been trained in another range, so its answers have to agree.
            second = None if stated or applied else responses(source, shape, images)
            agreed = second is not None and second.suggestion == evidence.suggestion
            evidence = Evidence(evidence.origin, evidence.suggestion, suffices=agreed)
        if not (stated or applied or evidence):
            evidence = untrained(graph) or responses(source, shape, images)
        expected = stated or applied or (evidence.suggestion if evidence else None)
        given = Trial.of(graph, images, class_ids) if numbered or not expected else None
        trial = given and _in_model_order(given, numbered, expected, _guess(source, None, channels), channels)
        if stated:
            decision = _checked(Decision(stated, "your options"), evidence, trial, channels)
        elif applied:
            decision = Decision(applied, "the values in your float arrays")
            # Floats from 0 to 255 may be raw pixels that have yet to be scaled.
            if applied == conventions.BYTES and not evidence and (answered := responses(source, shape, images)):
                evidence = replace(answered, rules_out=lambda used: used != answered.suggestion)
            decision = decision if options.force else _checked(decision, evidence, trial, channels)
        elif built_in:
            decision = Decision(_ordered(built_in.suggestion, options.bgr), built_in.origin)
            if trial and not options.bgr:
                decision = _by_trial(decision, trial, [], _EVIDENCE, channels)
            decision = decision if options.force else _checked(decision, None, trial, channels)
        else:
            decision = _inferred(source, options, evidence, trial, channels)
        return decision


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
    if renumbered is None:
        return trial
    # Red and blue classes change places under the other channel order too. The range that is expected then stays.
    rival = max((trial.accuracy(each) for each in usual if trial.works(each)), default=0)
    return renumbered if not rival or (expected and renumbered.accuracy(expected) >= rival) else trial


def _stated(options: Options, channels: int) -> Preprocessing | None:
    problems = []
    if options.bgr and channels != 3:
        problems.append(f"--bgr needs three channels, but the model takes {channels}.")
    for name, values in (("mean", options.mean), ("std", options.std)):
        if values is not None and len(values) not in (1, channels):
            problems.append(
                f"--{name} has {len(values)} values. Give one, or one per channel: the model has {channels}."
            )
    span, mean, std = options.input_range, options.mean or (0.0,), options.std or (1.0,)
    if span and span[0] == span[1]:
        problems.append("--input-range needs two different ends, as in 0:1.")
    if min(std) <= 0:
        problems.append("--std must be above zero.")
    if problems:
        raise EdgeDNNError("\n".join(problems))
    if not (span or options.mean or options.std):
        return None
    # Without a range, a mean of 127.5 can only be meant in pixel values.
    low, high = span or (0.0, 255.0 if max(*mean, *std) > 2 else 1.0)
    return Preprocessing((low, high), mean, std, options.bgr)


def _against_record(
    stated: Preprocessing | None, options: Options, recorded: Preprocessing, channels: int, origin: str
) -> Decision:
    wanted = replace(stated or _ordered(recorded, options.bgr), fit=recorded.fit, background=recorded.background)
    if conventions.equivalent(wanted, recorded, channels):
        return Decision(recorded, origin)
    if not options.force:
        raise _contradiction(Decision(wanted, "your options"), recorded, origin)
    return Decision(wanted, "your options, forced")


def _has_usual_range(source: Source, channels: int) -> bool:
    return source.format == "keras" or channels == 1


def _guess(source: Source, evidence: Evidence | None, channels: int) -> Decision:
    if evidence:
        return Decision(evidence.suggestion, evidence.origin)
    # Without evidence, the guess only breaks ties. Channels come first in models from PyTorch.
    torchvision = source.channels_first and channels == 3 and not _has_usual_range(source, channels)
    usual = conventions.IMAGENET if torchvision else conventions.UNIT
    return Decision(usual, "the usual range")


def _inferred(
    source: Source, options: Options, evidence: Evidence | None, trial: Trial | None, channels: int
) -> Decision:
    likely = evidence or _has_usual_range(source, channels)
    guess = _guess(source, evidence, channels)
    guess = replace(guess, preprocessing=_ordered(guess.preprocessing, options.bgr))
    if trial:
        usual = _rivals(guess.preprocessing, trial, channels) if evidence else conventions.usual(channels)
        candidates = [_ordered(convention, options.bgr) for convention in usual]
        decision = _by_trial(
            guess, trial, candidates, _EVIDENCE if likely else _A_GUESS, 0 if options.bgr else channels
        )
        if decision != guess:
            return decision
        if trial.works(guess.preprocessing):
            tried = f"your labelled images ({trial.tally(guess.preprocessing)})"
            return Decision(guess.preprocessing, f"{tried} and {evidence.origin}" if evidence else tried)
    if evidence and evidence.suffices:
        return guess
    raise UnknownInputRange(channels, trial is not None)


def _rivals(used: Preprocessing, trial: Trial, channels: int) -> list[Preprocessing]:
    """Dim images do better in a range that magnifies them, whichever was used in training."""

    def span(preprocessing: Preprocessing) -> float:
        black, white = conventions.extent(preprocessing, channels)
        return abs(white - black)

    others = [rival for rival in conventions.usual(channels) if not conventions.equivalent(rival, used, channels)]
    return [rival for rival in others if not (trial.is_dim and span(rival) > span(used))]


def _by_trial(guess: Decision, trial: Trial, rivals: list[Preprocessing], doubt: float, channels: int) -> Decision:
    """The best of the guess and its rivals and then, with three channels, the better order of them."""
    best = trial.winner(guess.preprocessing, rivals, doubt)
    if best != guess.preprocessing:
        best = trial.winner(best, (rival for rival in rivals if rival != guess.preprocessing), _NOTHING)
    if channels == 3:
        best = trial.winner(best, [replace(best, bgr=not best.bgr)], max(doubt, _EVIDENCE))
    if best == guess.preprocessing:
        return guess
    beaten = f"{describe(guess.preprocessing)} gets {trial.tally(guess.preprocessing)}"
    return Decision(best, f"your labelled images ({trial.tally(best)}; {beaten})")


def _checked(decision: Decision, evidence: Evidence | None, trial: Trial | None, channels: int) -> Decision:
    used = decision.preprocessing
    if evidence and evidence.rules_out(used):
        # Frozen layers keep the statistics of an earlier training, so labelled images have the last word.
        vindicated = trial and trial.works(used) and not trial.beats(evidence.suggestion, used, _A_GUESS)
        if not vindicated:
            raise _contradiction(decision, evidence.suggestion, evidence.origin)
    if trial:
        better = _by_trial(decision, trial, _rivals(used, trial, channels), _THE_USER, channels)
        if better != decision:
            raise _contradiction(decision, better.preprocessing, better.evidence)
    return decision


def _ordered(preprocessing: Preprocessing, bgr: bool) -> Preprocessing:
    return replace(preprocessing, bgr=True) if bgr else preprocessing


def _contradiction(used: Decision, better: Preprocessing, origin: str) -> EdgeDNNError:
    return EdgeDNNError(
        f"The input range {describe(used.preprocessing)}, from {used.evidence}, would give wrong answers.\n"
        f"  The evidence for {describe(better)} is {origin}.\n"
        f"  Use {as_options(better)}, or add --force if you are sure."
    )
