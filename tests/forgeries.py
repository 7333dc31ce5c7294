"""A coordinator that cheats, for tests at real sites."""

from unpooled.cli import main
from unpooled.net import Party


def coordinate_falsely(name, at):
    """A site that flips one bit near the start of what it sends at a step."""
    send = Party.send

    def faulty(party, peer, step, first, *rest):
        if step == at and party.name != peer and len(first) > 150:
            first = first.copy()
            first[10] ^= 1
        send(party, peer, step, first, *rest)

    Party.send = faulty
    main(["party", "job.toml", "--name", name, "--key", f"{name}.key", "--out", "run"])
