"""What a conversion has to respect in the manifest that it replaces."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.manifest import Manifest
from edgednn.manifest.fingerprints import fingerprint
from edgednn.outputs.base import with_labels


def require_same_order(earlier: Manifest, new: Manifest, path: Path) -> None:
    """One model takes its features in one order, so one of two tables that differ in it is wrong."""
    before, now = (each.input.columns.features if each.input.columns else () for each in (earlier, new))
    if earlier.source.sha256 == new.source.sha256 and before != now and sorted(before) == sorted(now):
        raise EdgeDNNError(
            f"{path} has this model's features in the order {some_of(before, 20)}, but the table has "
            f"{some_of(now, 20)}. To keep the first, convert {path} in place of the model. "
            "If the table's order is the one of training, add --force."
        )


def labels_fingerprint(labels: Sequence[str]) -> str:
    return fingerprint(ascii(tuple(labels)).encode())[:16]


def has_edited_labels(manifest: Manifest) -> bool:
    return manifest.found_labels != labels_fingerprint(manifest.labels)


def with_earlier_labels(earlier: Manifest, new: Manifest) -> Manifest | None:
    """Edited labels stay while they stand for the same classes, and any others while the model is the same."""
    count = len(earlier.labels)
    if earlier.labels == new.labels or all(each.classes != count for each in with_labels(new.outputs, earlier.labels)):
        return None
    same_source, kept = earlier.source.sha256 == new.source.sha256, replace(new, labels=earlier.labels)
    if not has_edited_labels(earlier):
        return replace(kept, found_labels=earlier.found_labels) if same_source and not new.labels else None
    # The same names in another order show that the edited order is wrong.
    reordered = sorted(earlier.labels) == sorted(new.labels)
    return kept if earlier.found_labels == new.found_labels or (same_source and not reordered) else None
