"""FLAME's randomiser (Liu, Cao, Chen, Guo and Yoshikawa, AAAI 2021), with exact discrete noise."""

import math

from unpooled.net import Array
from unpooled.privacy.chance import Chance
from unpooled.privacy.noise import discrete_laplace
from unpooled.privacy.randomisers.base import Randomiser, rounded_to_grid

STEPS = 64


class ClippedLaplace(Randomiser):
    """The value is clipped and rounded to 0..STEPS, so its sensitivity is STEPS."""

    def __init__(self, epsilon: float) -> None:
        self.epsilon, self.scale = epsilon, max(0.1, math.nextafter(STEPS / epsilon, math.inf))
        noise = 0.5 / math.sinh(0.5 / self.scale) ** 2
        self.variance = (noise + 0.25) * (2 / STEPS) ** 2

    def randomise(self, values: Array, chance: Chance) -> Array:
        noise = discrete_laplace(self.scale, len(values))
        outputs: Array = rounded_to_grid(values, STEPS, chance) + noise
        return outputs

    def estimate(self, outputs: Array) -> Array:
        return outputs * (2 / STEPS) - 1

    def could_give(self, outputs: Array) -> Array:
        """Noise beyond 100 scales has probability e^-100."""
        return (outputs >= -100 * self.scale) & (outputs <= STEPS + 100 * self.scale)
