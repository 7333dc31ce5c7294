"""An owner's rows as batches of tensors on the device that trains."""

import weakref
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from unpooled.data.examples import Examples
from unpooled.net import Array


class Feeder:
    """Rows that fit on a GPU stay there for as long as their owner has them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._kept: dict[int, Tensor] = {}

    def feed(self, examples: Examples, batches: list[Array]) -> Iterator[tuple[Tensor, Tensor]]:
        """Features and labels. With the rows on a GPU, no batch waits for the one before it."""
        order, sizes = np.concatenate(batches), [len(batch) for batch in batches]
        labels = torch.from_numpy(examples.labels(order)).to(self._device).split(sizes)
        if (rows := self._resident(examples.x)) is None:
            for batch, own in zip(batches, labels):
                features = torch.from_numpy(examples.features(batch))
                yield features.to(self._device, non_blocking=True), own
            return
        for places, own in zip(torch.from_numpy(order).to(self._device).split(sizes), labels):
            features = rows.index_select(0, places)
            yield features / 255 if features.dtype == torch.uint8 else features, own

    def _resident(self, x: Array) -> Tensor | None:
        if self._device.type == "cpu":
            return None
        # Half of what is free is left for the model and its activations.
        if id(x) not in self._kept and x.nbytes < torch.cuda.mem_get_info(self._device)[0] // 2:
            self._kept[id(x)] = torch.tensor(np.ascontiguousarray(x), device=self._device)
            weakref.finalize(x, self._kept.pop, id(x), None)
        return self._kept.get(id(x))
