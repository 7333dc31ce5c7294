"""Metrics over owners' own test rows, from tallies that can be added up under masks."""

import numpy as np

from unpooled.data.schema import Label
from unpooled.models import metrics
from unpooled.models.metrics import Metrics
from unpooled.net import Array

SCORE_BINS = 4096
_UNIT = 2.0**20
_LARGEST_SUM = 2.0**30


def tally_length(label: Label) -> int:
    if label.task == "regression":
        return 4
    return 2 + 2 * SCORE_BINS * (len(label.classes) == 2)


def tally(label: Label, outputs: Array, truth: Array) -> Array:
    """Rows, then errors and the label's moments, or else hits and each class's scores by bin."""
    if label.task == "regression":
        exact = truth.astype(np.float64)
        sums = np.array(
            [np.square(outputs[:, 0] - exact).sum(), exact.sum(), np.square(exact).sum()]
        )
        counts = [[len(truth)], np.rint(np.clip(sums, -_LARGEST_SUM, _LARGEST_SUM) * _UNIT)]
    else:
        counts = [[len(truth), np.sum(metrics.predicted_classes(outputs) == truth)]]
    if len(label.classes) == 2:
        scores = metrics.binary_scores(outputs).astype(np.float64)
        # Bins are narrowest near the decision, and reach to any score.
        bins = ((scores / (np.abs(scores) + 2) + 1) / 2 * (SCORE_BINS - 1)).round().astype(int)
        counts += [np.bincount(bins[truth == each], minlength=SCORE_BINS) for each in (0, 1)]
    return np.concatenate(counts).astype(np.int64).view(np.uint64)


def from_tally(label: Label, total: Array) -> Metrics:
    rows, *sums = total.view(np.int64).tolist()
    if not rows:
        return {}
    if label.task == "regression":
        error, mean, square = (value / _UNIT / rows for value in sums)
        return metrics.regression_metrics(label, error, square - mean**2)
    found: Metrics = {"accuracy": sums[0] / rows}
    if len(label.classes) == 2:
        found["auc"] = metrics.area_under_curve(*np.reshape(sums[1:], (2, SCORE_BINS)))
    return found
