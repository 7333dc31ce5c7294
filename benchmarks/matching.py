"""Private intersection of two owners' ids, half of them shared, against openmined-psi.

    python benchmarks/matching.py [--ids 100000] [--without-peer]

Each side's two parties run in one process, and neither clock covers imports or making the ids.
The peer uses one thread and unpooled every core, so processor time is printed as well.
"""

import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from unpooled.crypto.psi import intersect
from unpooled.net import Party
from unpooled.net.memory import run_in_memory, usable_cores

from harness import compare, parser, peer_python, run_peer


def make_ids(count):
    draw = random.Random(0)
    numbers = {"hub": range(count), "owner": range(count // 2, count // 2 + count)}
    return {
        name: [b"customer-%09d" % number for number in draw.sample(own, count)]
        for name, own in numbers.items()
    }


def check(who, ids, places, common):
    if sorted(ids[place] for place in places) != common:
        sys.exit(f"{who} found the wrong intersection.")


def time_ours(ids, common):
    def program(name, links):
        party = Party(name, links)
        return intersect(party, "hub", list(ids), ids[name]), sum(party.meter.sent.values())

    started, processor_started = time.perf_counter(), time.process_time()
    results = run_in_memory({name: partial(program, name) for name in ids})
    seconds, processor = time.perf_counter() - started, time.process_time() - processor_started
    for name, (places, _) in results.items():
        check("unpooled", ids[name], places, common)
    sent = sum(count for _, count in results.values())
    print(
        f"unpooled: {seconds:.4g} s, {processor:.4g} s of processor time on {usable_cores()} "
        f"cores, {sent / 1e6:.1f} MB sent",
        flush=True,
    )
    return seconds


def time_peer(python, ids, common):
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ids]
        for file in files:
            file.write_bytes(b"\n".join(ids[file.name]))
        result = run_peer(python, "openmined_psi.py", *files)
    check("openmined-psi", ids["hub"], result["places"], common)
    print(f"openmined-psi: {result['seconds']:.4g} s, {result['bytes'] / 1e6:.1f} MB sent")
    return result["seconds"]


def main():
    made = parser("Private set intersection against openmined-psi.", needs_data=False)
    made.add_argument("--ids", type=int, default=100_000, help="how many each owner has")
    made.add_argument("--without-peer", action="store_true")
    options = made.parse_args()
    ids = make_ids(options.ids)
    common = sorted(set(ids["hub"]) & set(ids["owner"]))
    ours = time_ours(ids, common)
    if not options.without_peer:
        theirs = time_peer(peer_python(options.environments, "psi"), ids, common)
        compare(f"{options.ids:,} ids against {options.ids:,}", ours, "openmined-psi", theirs)


if __name__ == "__main__":
    main()
