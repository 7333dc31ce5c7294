"""Clips and rates that keep the noise in the final weights small. They use public sizes alone."""

import math

from unpooled.methods.base import Task

_LONGEST_UPDATE, _LONGEST_GRADIENT = 1.0, 4.0


def bearable_noise(task: Task) -> float:
    """In each final weight. It moves a unit's output by about this times the length of a row."""
    architecture = task.architecture
    single_layer = architecture.kind not in ("torch", "lenet") and not architecture.hidden
    return (1.0 if single_layer else 0.5) / math.sqrt(task.columns)


def update_clip(task: Task, drift: float) -> float:
    """`drift` is the noise that a whole run leaves in each weight, for a clip of 1."""
    return min(_LONGEST_UPDATE, bearable_noise(task) / drift)


def gradient_clip(task: Task) -> float:
    """About the length of a typical row's gradient, on standardised columns."""
    return min(_LONGEST_GRADIENT, 0.7 * math.sqrt(task.columns))
