"""Computing parties agree on the last checkpoint that all of them have."""

import hashlib
import secrets
from collections.abc import Sequence

from unpooled.errors import PartyError
from unpooled.net import Party


def tell_each_other(
    party: Party, computing: Sequence[str], step: str, own: dict[str, str]
) -> list[dict[str, str]]:
    for peer in computing:
        if peer != party.name:
            party.tell(peer, step, own)
    return [
        own if peer == party.name else party.hear(peer, step, dict[str, str]) for peer in computing
    ]


def common_checkpoint(party: Party, computing: Sequence[str], last_step: int) -> tuple[int, str]:
    """The step to go on from, or 0, and a fresh tag for the checkpoints that will follow.

    Shares fit together only if they come from the same attempt, which the tag stands for.
    """
    saved = party.checkpoints
    own = {str(step): saved.load(step)[1]["tag"] for step in saved.steps()} if saved else {}
    offers = tell_each_other(party, computing, "checkpoints", own | {"": secrets.token_hex(16)})
    tag = hashlib.sha256("".join(offer.pop("", "") for offer in offers).encode()).hexdigest()
    common = [int(step) for step in own if all(offer.get(step) == own[step] for offer in offers)]
    step = max(common, default=0)
    if step > last_step:
        raise PartyError(f"The checkpoint is at step {step}, and the job ends at step {last_step}.")
    if not step and max(map(len, offers)) > 1:
        held = [
            f"'{name}' has {', '.join(offer) or 'none'}" for name, offer in zip(computing, offers)
        ]
        raise PartyError(
            f"The parties have no checkpoint in common: {'; '.join(held)}. Each must resume in "
            "its own folder of the same run, or all must start again in new ones."
        )
    if saved:
        saved.discard_after(step)
    return step, tag
