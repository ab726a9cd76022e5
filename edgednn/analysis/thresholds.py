"""Limits that a verification has to meet, for users' continuous integration."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgednn.analysis.verification import FileResult, Verification
from edgednn.outputs.scoring import Scores


@dataclass(frozen=True)
class Thresholds:
    min_top1: float | None = None
    # Points of top-1, or of mAP in percent, below float.
    max_drop: float | None = None
    min_agreement: float | None = None
    min_sqnr: float | None = None
    min_map: float | None = None

    def failures(self, verification: Verification) -> list[str]:
        """One line for each limit that a file misses. A figure that could not be measured misses its limit."""
        return [f"{file.path}: {line}" for file in verification.files for line in self._misses(verification, file)]

    def _misses(self, verification: Verification, file: FileResult) -> list[str]:
        outputs = file.scores.by_output.values()
        drops = map(_drop, verification.float_scores.by_output.values(), outputs)
        checks = (
            ("top-1", min(_known(each.accuracy for each in outputs), default=None), self.min_top1, "below"),
            ("the drop from float", max(_known(drops), default=None), self.max_drop, "above"),
            ("agreement", file.agreement, self.min_agreement, "below"),
            ("SQNR", file.sqnr_db, self.min_sqnr, "below"),
            ("mAP", file.scores.mean_average_precision, self.min_map, "below"),
        )
        misses = []
        for figure, value, limit, side in checks:
            if limit is None:
                continue
            if value is None:
                misses.append(f"{figure} cannot be measured with this model and data, whose labels may be missing.")
            elif not (round(value, 9) >= limit if side == "below" else round(value, 9) <= limit):
                misses.append(f"{figure} is {value:.4g}, {side} the limit of {limit:g}.")
        return misses


def _known(figures: Iterable[float | None]) -> list[float]:
    return [figure for figure in figures if figure is not None]


def _drop(before: Scores, after: Scores) -> float | None:
    if before.accuracy is not None and after.accuracy is not None:
        return before.accuracy - after.accuracy
    if before.mean_average_precision is not None and after.mean_average_precision is not None:
        return 100 * (before.mean_average_precision - after.mean_average_precision)
    return None
