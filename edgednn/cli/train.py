"""edgednn train"""

import math
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.cli import options
from edgednn.cli.convert import print_build, print_next_step
from edgednn.cli.output import json_option, print_json, say, warn
from edgednn.cli.verify import print_classes, print_summary
from firmware_sim.units import byte_size

if TYPE_CHECKING:
    from edgednn.training.history import Epoch
    from edgednn.training.session import Plan, Trained

_SECONDS_BETWEEN_LINES = 2


@click.command("train")
@click.argument("source", metavar="(RECIPE.toml | DATA)", type=click.Path(path_type=Path))
@options.output_dir_option()
@click.option("--data", type=click.Path(path_type=Path), help="Use this data instead of the recipe's.")
@click.option(
    "--task",
    type=click.Choice(["classify", "regress", "detect", "anomaly"]),
    help="anomaly learns from healthy recordings alone.  [default: what the data's answers suggest]",
)
@click.option("--epochs", type=click.IntRange(min=1), help="Train for at most this many passes over the data.")
@click.option(
    "--base",
    metavar="imagenet|none|FILE",
    help="Start from Keras's MobileNetV2, none, or a Keras file.  [default for photos: imagenet]",
)
@options.board_options
@options.memory_options
@click.option("--force", is_flag=True, help="Replace an earlier model of this name, or another run's checkpoint.")
@json_option
def command(source: Path, epochs: int | None, as_json: bool, **settings: Any) -> None:
    """Train a model in Keras, convert it and score it.

    DATA is a folder with one folder of images, sounds or sensor logs for each class, a VOC, YOLO, COCO or Edge Impulse
    export, a zip of one of those, a CSV table or log, or an .npz with x and y. The settings chosen for it are written
    as NAME.toml, a recipe to edit. After Ctrl-C, run it again to resume.
    """
    from edgednn.training import train

    log = _Log()
    settings["training"] = {"epochs": epochs} if epochs else None
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        trained = train(
            source,
            on_plan=log.plan,
            on_epoch=log.epoch,
            **{name: value for name, value in settings.items() if value is not None},
        )
    if as_json:
        print_json({**vars(trained), "build": {**vars(trained.build), "manifest": trained.build.manifest_path}})
    else:
        _print_result(trained)


class _Log:
    def __init__(self) -> None:
        self._printed = -math.inf

    def plan(self, plan: "Plan") -> None:
        from edgednn.data.text import some_of
        from edgednn.training.recipe import ANOMALY, IMAGENET

        self._plan, recipe = plan, plan.recipe
        for warning in plan.warnings:
            warn(warning)
        classes = (
            f" {count} class{'es' * (count > 1)} ({some_of(plan.classes)})" if (count := len(plan.classes)) else ""
        )
        anomaly = recipe.task == ANOMALY
        healthy = f", learning from {some_of(plan.classes)}" * bool(plan.classes)
        say(f"Task: {recipe.task}{healthy if anomaly else classes}")
        say("Data: {:,} samples to train on, {:,} to validate, {:,} to test".format(*plan.samples))
        network: str = "distance to healthy clusters" if anomaly else recipe.network.kind
        if base := recipe.base:
            network = "fine-tuning " + (
                f"ImageNet's {base.family} {base.alpha:g}" if base.model == IMAGENET else base.model
            )
        say(f"Network: {network}, {plan.weights:,} weights, input {'x'.join(map(str, plan.input_shape))}")
        fits = " and fits the board" if plan.fits else ""
        say(f"It compiles for {plan.target}{fits}: {byte_size(plan.file_bytes)} file, {byte_size(plan.ram_bytes)} RAM")
        if plan.resumed_after:
            say(f"Resuming after epoch {plan.resumed_after}")

    def epoch(self, epoch: "Epoch") -> None:
        if time.monotonic() < self._printed + _SECONDS_BETWEEN_LINES:
            return
        self._printed, total = time.monotonic(), self._plan.recipe.training.epochs
        score = self._plan.score_name
        line = f"  epoch {epoch.number:{len(str(total))}}/{total}  loss {epoch.loss:.4f}  {score} {epoch.score:.3f}"
        validation = f"  validation: loss {epoch.validation_loss:.4f}  {score} {epoch.validation_score:.3f}"
        say(line + validation * bool(self._plan.samples[1]))


def _print_result(trained: "Trained") -> None:
    history = trained.history
    kept = f"Kept epoch {history.best} of {len(history.epochs) - 1}" if history else "Model"
    if history and trained.plan.recipe.head_first:
        kept = f"{kept}, and fitted the last layer anew" if history.best else "Trained the last layer alone"
    say(f"{kept}: {trained.model_path}, {'curves' if history else 'scores'} in {trained.plot_path}")
    if trained.recipe_path:
        say(f"Settings: {trained.recipe_path}, a recipe that you can edit and train")
    say()
    print_build(trained.build)
    # Where cross-validation gives the score, one on images that were learnt would only mislead.
    if trained.scored_on != "training" or not trained.review:
        say(f"\nScored on the {trained.verification.samples:,} {trained.scored_on} samples:", bold=True)
        print_classes(trained.verification)
        print_summary(trained.verification)
    say()
    if trained.review:
        say(f"On images that it had not seen: {trained.review}", bold=True)
        for line in trained.review.advice:
            say(line)
    if trained.review_path:
        say(f"The images that it got wrong are in {trained.review_path}")
    for diagnosis in trained.diagnoses:
        say(str(diagnosis), colour="yellow")
    if history and not (trained.diagnoses or trained.plan.recipe.head_first):
        say("The curves show no fault.")
    print_next_step(trained.build)
