"""How good a model's outputs are on labelled rows."""

from typing import TypeAlias

import numpy as np

from unpooled.data.schema import Label
from unpooled.data.text import is_text
from unpooled.net import Array

# A figure is None where the rows do not define it, as with AUC on a single class.
Metrics: TypeAlias = dict[str, float | None]


def measure(label: Label, outputs: Array, truth: Array) -> Metrics:
    if label.task == "regression":
        error = float(np.mean(np.square(outputs[:, 0].astype(np.float64) - truth)))
        return regression_metrics(label, error, float(np.var(truth, dtype=np.float64)))
    metrics: Metrics = {"accuracy": float(np.mean(predicted_classes(outputs) == truth))}
    if len(label.classes) == 2:
        _, ranks = np.unique(binary_scores(outputs), return_inverse=True)
        counts = [np.bincount(ranks[truth == each], None, ranks.max() + 1) for each in (0, 1)]
        metrics["auc"] = area_under_curve(*counts)
    if is_text(label):
        metrics["cross_entropy"] = summed_cross_entropy(outputs, truth) / len(truth)
    return metrics


def summed_cross_entropy(outputs: Array, truth: Array) -> float:
    """In nats."""
    scores = outputs.astype(np.float64) - outputs.max(1, keepdims=True)
    return float(np.sum(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(truth)), truth]))


def predicted_classes(outputs: Array) -> Array:
    classes: Array = outputs.argmax(1) if outputs.shape[1] > 1 else (outputs[:, 0] > 0).astype(int)
    return classes


def binary_scores(outputs: Array) -> Array:
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]


def area_under_curve(negatives: Array, positives: Array) -> float | None:
    """From the counts of each class at each score, lowest score first. Ties count half."""
    pairs = float(negatives.sum()) * float(positives.sum())
    beaten = np.cumsum(negatives) - negatives / 2
    return float(beaten @ positives) / pairs if pairs else None


def regression_metrics(label: Label, squared_error: float, variance: float) -> Metrics:
    """Both arguments are means over standardised labels."""
    return {
        "r2": 1 - squared_error / variance if variance > 1e-12 else None,
        "rmse": float(squared_error**0.5 * label.spread),
    }
