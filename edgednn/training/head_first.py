"""Learning from few images: the output layer is fitted at once, on a base's features of each image and some copies."""

from dataclasses import asdict, replace

import numpy as np

from edgednn import progress
from edgednn.training import probe
from edgednn.training.augmentation import augment_images
from edgednn.training.backend import keras
from edgednn.training.examples import Examples
from edgednn.training.job import Job
from edgednn.training.networks import Network, build
from edgednn.training.recipe import AugmentSettings, Document
from firmware_sim.kernels import Array

# The kinds of augmentation. Each gets its own copies, so that it can be judged and dropped without more work.
_Kind = tuple[str, ...]
_KINDS: tuple[_Kind, ...] = (("colour", "noise"), ("scale", "crop", "rotation"), ("flip",))
# With more images than this, copies teach a linear layer nothing more.
_ENOUGH_IMAGES = 1000
_BATCH = 16
# The loss without some copies, as a share of that with them. Under the first they do harm. Under the second they show
# no more than chance of use to a linear layer, though they may be to deeper ones.
_HARMFUL, _USELESS = 0.85, 1.05
# A class that is recognised less often is worth the time to try another head.
_POOR_RECALL = 0.8


class HeadFit:
    """Cross-validates on all the images that may be learnt from, and drops the default augmentation that hurts."""

    def __init__(self, job: Job, network: Network, stated: Document) -> None:
        self._job, self._output = job, network.model.layers[-1]
        self._trunk = keras.Model(network.model.input, self._output.input)
        assert job.split.pool is not None and job.split.scenes is not None
        self.examples, recipe = job.split.pool, job.recipe
        labels = np.asarray(self.examples.dataset.labels)
        self._truth = np.eye(len(job.split.classes), dtype=np.float32)[labels]
        self._weights = 1 / np.bincount(labels)[labels] if recipe.training.balance else np.ones(len(labels))
        self._folds = probe.folds_of(labels, job.split.scenes, recipe.seed)

        settings = asdict(recipe.augment)
        kinds = {kind: AugmentSettings(**{name: settings[name] for name in kind}) for kind in _KINDS}
        kinds = {
            kind: each for kind, each in kinds.items() if each != AugmentSettings() and len(labels) <= _ENOUGH_IMAGES
        }
        self._views = {view: self._features(view) for view in (AugmentSettings(), *kinds.values())}
        self.augment, views = recipe.augment, self._views
        # The others are judged anew without a harmful kind, as they will be when the written recipe is trained.
        while harmful := self._choose_views(views, kinds, stated):
            self.augment = replace(self.augment, **{name: getattr(AugmentSettings(), name) for name in harmful})
            del views[kinds.pop(harmful)]

    def by_quarters(self) -> tuple[Job, Network] | None:
        """An average hides where things are, and which way they point. If the classes differ by that, a better head."""
        job, right = self._job, self._right()
        if (right @ self._truth >= _POOR_RECALL * self._truth.sum(axis=0)).all() or not self._is_clear(1 - right):
            return None
        recipe = replace(job.recipe, network=replace(job.recipe.network, head="quarters"))
        network = build(recipe, job.input, job.split, job.base)
        other = HeadFit(replace(job, recipe=replace(recipe, augment=AugmentSettings())), network, {})._right()
        return (replace(job, recipe=recipe), network) if self._is_clear(other - right) else None

    def fit(self, examples: Examples) -> None:
        """Sets the output layer, from these of the images."""
        chosen = np.isin(self.examples.dataset.rows, examples.dataset.rows)
        views, penalty = np.stack(list(self._views.values()))[:, chosen], np.array([self.probe.penalty])
        fitted = probe.ridge(views, self._truth[chosen], self._weights[chosen], penalty)
        self._output.set_weights([self.probe.gain * values[0] for values in fitted])

    def fit_all(self, base_changed: bool) -> None:
        """The last fit also learns from the images that validated the others."""
        if base_changed:
            self._views = {view: self._features(view) for view in self._views}
        self.fit(self.examples)

    def _right(self) -> Array:
        return np.asarray(self.probe.probabilities.argmax(axis=1) == self._truth.argmax(axis=1), int)

    def _is_clear(self, gains: Array) -> bool:
        """McNemar's test, by scenes: whether the images gained outnumber those lost by two standard deviations."""
        by_scene = np.bincount(np.asarray(self._job.split.scenes), gains)
        return bool(by_scene.sum() > 2 * np.linalg.norm(by_scene))

    def _choose_views(
        self, views: dict[AugmentSettings, Array], kinds: dict[_Kind, AugmentSettings], stated: Document
    ) -> _Kind | None:
        """Keeps those that help. It stops at the first default kind that does harm, and returns that."""
        self._views = dict(views)
        self.probe = self._cross_validate()
        for kind, view in kinds.items():
            without = self._cross_validate(view)
            if without.loss < _HARMFUL * self.probe.loss and not set(kind) & set(stated):
                return kind
            if without.loss < _USELESS * self.probe.loss:
                self.probe = without
                del self._views[view]
        return None

    def _cross_validate(self, without: AugmentSettings | None = None) -> probe.Probe:
        views = np.stack([features for view, features in self._views.items() if view != without])
        return probe.cross_validate(views, self._truth, self._weights, self._folds)

    def _features(self, view: AugmentSettings) -> Array:
        images, generator = self.examples.samples, np.random.default_rng(self._job.recipe.seed)
        features = []
        for start in progress.track(range(0, len(images), _BATCH), "Looking at the images"):
            # Batches of one size spare TensorFlow a second compilation.
            batch = images.take(range(start, start + _BATCH), axis=0, mode="wrap")
            pixels, _ = augment_images(batch, (), view, generator)
            features.append(self._trunk.predict_on_batch(self._job.input.to_source(pixels)))
        return np.concatenate(features)[: len(images)]
