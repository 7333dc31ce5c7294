"""Whether this machine has the device that a job trains on."""

import torch

from unpooled.errors import JobError


def check_device(name: str) -> None:
    if name == "cpu":
        return
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(name.partition(":")[2] or 0) < count:
        return
    if count:
        cause = f"this machine has {count} CUDA device(s), numbered from 0"
    elif torch.backends.cuda.is_built():
        cause = "torch finds no CUDA device on this machine"
    else:
        cause = f"this build of torch ({torch.__version__}) has no CUDA"
    raise JobError(
        f'training.device is "{name}", but {cause}. Set it to "cpu"; each site chooses its own.'
    )
