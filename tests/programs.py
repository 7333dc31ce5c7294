"""Small protocols for sites to play in place of training."""

import json
import resource
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from unpooled.federated.aggregation import Plain
from unpooled.federated.setting import Round, Update
from unpooled.job import load_job
from unpooled.net import Expect, like
from unpooled.runtime.listener import Listener
from unpooled.runtime.site.post import take_post
from unpooled.runtime.site.session import Site

LARGE = (1 << 28) + 1024  # words, and so over 2 GiB


def play_at_site(program, name):
    post = take_post(load_job(Path("job.toml")), name, Path(f"{name}.key"), None, None)
    site = Site(post, "test", Listener())
    with site.session():
        site.assemble({})
        result = site.run(lambda party: program(party, post.method.owners))[name]
    print(json.dumps(result), flush=True)


def pass_a_large_tensor(party, owners):
    if party.name == owners[1]:
        tensor = np.arange(LARGE, dtype=np.uint64)
        party.send(owners[0], "large", tensor)
    else:
        [tensor] = party.receive(owners[1], "large", Expect(np.uint64, (LARGE,)))
    return tensor.nbytes, int(tensor[-1]), zlib.crc32(tensor)


def average_for_fifty_rounds(party, owners):
    """Each round's mean, and this process's peak memory in MB so far."""
    model, plain, seen = np.zeros(25_000, np.float32), Plain(len(owners)), []
    for number in range(50):
        if party.name == "hub":
            for owner in owners:
                party.send(owner, "model", model)
            call = Round(number, 0, model, len(model), len(owners))
            mean = plain.collector(party).gather(call, dict.fromkeys(owners, 1)).mean
            model = mean.astype(np.float32)
        else:
            [model] = party.receive("hub", "model", like(model))
            call = Round(number, 0, model, len(model), len(owners))
            plain.sender(party, "hub").send(call, 1, partial(Update, model + 1, 0))
        seen.append((float(model[0]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
    return seen
