"""train: read the data, build the network, prove that it compiles, fit, save, convert, and score the written files."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from edgednn import readers
from edgednn.analysis.verification import Verification, verify
from edgednn.errors import EdgeDNNError
from edgednn.files import write_keeping, write_together
from edgednn.inference.loading import load
from edgednn.manifest import SUFFIX, FileRef, read
from edgednn.options import as_path
from edgednn.pipeline.conversion import Build, convert
from edgednn.pipeline.record import TrainingRecord
from edgednn.training.checkpoint import read_checkpoint
from edgednn.training.diagnosis import Diagnosis, diagnose
from edgednn.training.examples import Examples, Split
from edgednn.training.history import Epoch, History
from edgednn.training.job import Job, is_recipe, prepare_job, read_request
from edgednn.training.recipe import ANOMALY, AugmentSettings, Document, Recipe, parse, to_toml
from edgednn.training.review import Review, review, write_page

# Where only the files' agreement with float is left to measure, so many images do.
_LEARNT_IMAGES_VERIFIED = 32
_NO_ROOM_FOR_QUARTERS = (
    "These classes differ by where things are, and the head that sees that does not fit. In the recipe, set "
    'network.head = "quarters" and a smaller base.alpha.'
)


@dataclass(frozen=True)
class Plan:
    """What is known before the first epoch."""

    recipe: Recipe
    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    # In the training, validation and test splits.
    samples: tuple[int, int, int]
    weights: int
    score_name: str
    target: str
    # None where there is no device to hold it against.
    fits: bool | None
    file_bytes: int
    ram_bytes: int
    # Epochs that an interrupted run had finished.
    resumed_after: int
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Trained:
    plan: Plan = field(repr=False)
    # None for a detector of anomalies, which is computed at once.
    history: History | None = field(repr=False)
    diagnoses: tuple[Diagnosis, ...]
    model_path: Path
    plot_path: Path
    # Where the chosen settings were written, if there was no recipe.
    recipe_path: Path | None
    build: Build
    # "test", unless the last fit left none out: then "validation" or "training".
    scored_on: str
    verification: Verification = field(repr=False)
    # For a classifier of images, and the page of its mistakes if it made any.
    review: Review | None = None
    review_path: Path | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.build)


def train(
    source: str | os.PathLike[str],
    output_dir: str | os.PathLike[str] = ".",
    *,
    data: str | os.PathLike[str] | Document | None = None,
    force: bool = False,
    on_plan: Callable[[Plan], None] = lambda plan: None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    **settings: object,
) -> Trained:
    """Train on a recipe or straight on data, and write NAME.keras, its samples, compiled files and NAME.training.png.

    `settings` override the recipe's, as in `board="dock", training={"epochs": 5}`. `data` is either other data or such
    a table, and `base` either "imagenet", "none", a Keras file or a table. An interrupted run resumes. Only `force`
    replaces an earlier model, or another run's checkpoint.
    """
    if missing := [package for package in ("keras", "tensorflow", "matplotlib") if not find_spec(package)]:
        raise EdgeDNNError(
            f'Training needs {", ".join(missing)}. In your clone of edgednn, run: pip install ".[train]"'
        )
    if isinstance(data, dict):
        settings["data"], data = data, None
    document, data_path, folder = read_request(
        as_path(source, "source"), None if data is None else as_path(data, "data"), settings
    )
    output = as_path(output_dir, "output_dir")
    _check_free(output, document, force)
    job = prepare_job(document, data_path, folder)
    recipe, split = job.recipe, job.split
    model_path, plot_path, checkpoint_path = (
        output / f"{recipe.name}.{suffix}" for suffix in (recipe.format, "training.png", "checkpoint.npz")
    )
    if job.base and job.base.path and model_path.exists() and model_path.samefile(job.base.path):
        raise EdgeDNNError(
            f"The new model would replace its own base, {model_path}. Set name, or choose a folder with -o."
        )

    # TensorFlow takes seconds to load, so it waits until recipe and data are known to be good.
    from edgednn.training import fitting, head_first, mirroring, networks, plots, saving
    from edgednn.training.signals import anomaly

    job = _with_harmless_defaults(job, document)
    recipe = job.recipe
    samples, run = saving.calibration_samples(split.train, job.input), None
    if recipe.task == ANOMALY:
        model, detector = anomaly.learn(recipe, job.input, split)
        record, score_name = TrainingRecord(job.input, (), detector), "AUC"
        samples = anomaly.with_faults(samples, job.input)
    else:
        network = networks.build(recipe, job.input, split, job.base)
        model, score_name = network.model, network.objective.score_name
        record = TrainingRecord(job.input, split.classes, network.objective.output)
    prove = partial(saving.prove, record=record, samples=samples[:4], recipe=recipe, target=job.target)
    proof, stated = prove(model), document.get("augment", {})
    head = head_first.HeadFit(job, network, stated) if recipe.head_first else None
    if head and "head" not in document.get("network", {}) and (better := head.by_quarters()):
        try:
            proof, (job, network) = prove(better[1].model), better
            model, head = network.model, head_first.HeadFit(job, network, stated)
        except EdgeDNNError:
            job = replace(job, warnings=(*job.warnings, _NO_ROOM_FOR_QUARTERS))
    if head:
        job = replace(job, recipe=(recipe := replace(job.recipe, augment=head.augment)))
        head.fit(split.train)
    elif job.base and recipe.network.boxes == "anchor_free" and "flip" not in stated:
        augment = replace(recipe.augment, flip=mirroring.harmless_flip(job, network))
        job = replace(job, recipe=(recipe := replace(recipe, augment=augment)))
    if recipe.task != ANOMALY:
        run = fitting.Run(recipe, job.input, split, network)
    resumed = read_checkpoint(checkpoint_path, run.fingerprint) if run else None
    if checkpoint_path.exists() and not (resumed or force):
        raise EdgeDNNError(
            f"{checkpoint_path} is from a run with other settings or data, or is damaged. Go back to those to "
            "resume it, choose another folder with -o, or start afresh with --force."
        )
    recipe_path, notes = (None, ()) if is_recipe(Path(source)) else _write_recipe(job, output)
    plan = Plan(
        recipe,
        job.input.shape,
        split.classes or recipe.data.healthy,
        samples=(len(split.train), len(split.validation), len(split.test)),
        weights=model.count_params(),
        score_name=score_name,
        target=job.target.name,
        fits=proof.verdict.fits,
        file_bytes=len(proof.compiled.data),
        ram_bytes=proof.compiled.ram,
        resumed_after=len(resumed.epochs) - 1 if resumed else 0,
        warnings=(*job.warnings, *proof.caveats, *notes),
    )
    on_plan(plan)

    history = run.fit(resumed, checkpoint_path, on_epoch) if run else None
    diagnoses: tuple[Diagnosis, ...] = ()
    if history and head:
        head.fit_all(base_changed=history.best > 0)
    elif history:
        diagnoses = diagnose(history, recipe)
        if history.diverged and (not history.best or history.epochs[history.best].score <= history.chance):
            checkpoint_path.unlink(missing_ok=True)
            raise EdgeDNNError("\n  ".join(("Training failed, so no model was written.", *map(str, diagnoses))))
    with saving.saved(model, record, samples, recipe) as drafts:
        contents = {output / draft.name: draft.read_bytes() for draft in drafts}
    plot = plots.plot(history, split.train, None) if history else plots.anomaly_scores(model, job.input, split)
    backups = write_keeping(contents | {plot_path: plot}, _trained_before(model_path))
    checkpoint_path.unlink(missing_ok=True)

    try:
        build = convert(model_path, None, output, **recipe.device)
    except EdgeDNNError as error:
        lines = f"{model_path} is trained and saved, but does not convert. {error}", *map(str, diagnoses)
        raise EdgeDNNError("\n".join(lines)) from error
    except KeyboardInterrupt as interrupt:
        raise EdgeDNNError(
            f'Interrupted, but the model is trained and saved. To finish: edgednn convert "{model_path}" -o "{output}"'
        ) from interrupt
    if history and not job.input.image_shape:
        write_keeping({plot_path: plots.plot(history, split.train, load(build.manifest_path))})
    scored_on, scored = _scored_examples(split)
    verification = verify(build.manifest_path, scored.dataset, native=False, streams=False)
    reviewed = None
    if head:
        scored = head.examples
        reviewed = review(scored, head.probe.probabilities, split, "cross-validation", split.scenes)
    elif run and scored_on != "training" and recipe.task == "classify" and job.input.image_shape:
        reviewed = review(scored, run.probabilities(scored), split, f"{scored_on} split")
    review_path, kept = write_page(output / f"{recipe.name}.review.html", reviewed, scored)
    return Trained(
        plan,
        history,
        diagnoses,
        model_path,
        plot_path,
        recipe_path,
        build=replace(build, notes=(*build.notes, *backups, *kept)),
        scored_on=scored_on,
        verification=verification,
        review=reviewed,
        review_path=review_path,
    )


def _scored_examples(split: Split) -> tuple[str, Examples]:
    if len(split.test):
        return "test", split.test
    if len(split.validation) and (split.pool is None or len(split.pool) == len(split.train)):
        return "validation", split.validation
    return "training", split.train if split.pool is None else split.pool.sample(_LEARNT_IMAGES_VERIFIED, balanced=True)


def _check_free(output: Path, document: Document, force: bool) -> None:
    asked = parse(document)
    for path in (output / f"{asked.name}.{asked.format}", output / f"{asked.name}{SUFFIX}"):
        if path.exists() and not force:
            raise EdgeDNNError(f"{path} exists already. Choose another folder with -o, or replace it with --force.")
    # Found out now, a folder that cannot be written costs no training.
    nearest = next(folder for folder in (output, *output.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise EdgeDNNError(f"{nearest} is no folder that you can write to. Choose another with -o.")


def _with_harmless_defaults(job: Job, document: Document) -> Job:
    """Colour is all that some classes differ by. Harm by a warp is less sure, so it is only named afterwards."""
    from edgednn.training.blurring import blurrings

    augment = job.recipe.augment
    default = AugmentSettings(colour=0 if "colour" in document.get("augment", {}) else augment.colour)
    if not (found := next(blurrings(job.split.train, default), None)):
        return job
    recipe = replace(job.recipe, augment=replace(augment, colour=0.0))
    return replace(job, recipe=recipe, warnings=(*job.warnings, f"{found}. It is set to 0."))


def _trained_before(model_path: Path) -> list[Path]:
    """The model, if it is as `train` left it. A manifest alone shows only that it was converted."""
    with suppress(EdgeDNNError):
        converted = read(model_path.with_name(model_path.stem + SUFFIX)).source.describes(model_path)
        if converted and readers.read(model_path).attachments:
            return [model_path]
    return []


def _write_recipe(job: Job, output: Path) -> tuple[Path | None, tuple[str, ...]]:
    """The chosen settings, for the user to edit. A file that they may have edited already is left alone."""
    path = output / f"{job.recipe.name}.toml"
    data = FileRef.of(job.data, output, content=b"").path
    content = to_toml(replace(job.recipe, data=replace(job.recipe.data, path=data))).encode()
    if path.exists() and path.read_bytes() != content:
        return None, (f"{path} has other settings, and is neither used nor changed. To use it: edgednn train {path}",)
    write_together({path: content})
    return path, ()
