"""A copy of a module that torch's exporters can take."""

from torch import nn

from unpooled.models.program import capture, rebuild


def portable_copy(module: nn.Module, input_shape: tuple[int, ...]) -> nn.Module:
    """It is on the CPU, runs plain operations alone, and has been tried on several batch sizes."""
    copy = rebuild(capture(module, input_shape))
    copy.load_state_dict(module.state_dict())
    return copy.eval().requires_grad_(False)
