"""Time real sites over TLS on loopback beside a rehearsal and Flower, and check the meter."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from unpooled.data import readers
from unpooled.job import Data

from deploying import UNPOOLED, isolate, last_line, report_of, start_site, write_site_job
from harness import compare, parser, peer_python, per_step, run_peer


def loopback_bytes():
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    return next(int(line.split(":")[1].split()[8]) for line in lines if " lo:" in line)


def train_at_sites(folder, mnist, method, owners, servers, training):
    """Each site's report."""
    files = dict.fromkeys(servers)
    for number in range(owners):
        files[f"o{number}"] = path = folder.parent / f"{method}-{number}.npz"
        np.savez(path, x=mnist.x[number::owners], y=mnist.y[number::owners])
    tables = f"""
        data = {{ partition = "horizontal" }}
        model = {{ kind = "mlp", hidden = [128, 128] }}
        method = {{ name = "{method}" }}
        training = {{ epochs = 1, {training} }}
    """
    places = {name: (files[name], f"127.0.0.1:{7001 + n}") for n, name in enumerate(files)}
    write_site_job(folder, tables, places)
    before = loopback_bytes()
    for name, process in {name: start_site(folder, name) for name in files}.items():
        if process.wait():
            sys.exit(last_line(folder, name))
    reports = [report_of(folder / name) for name in files]
    metered, counted = sum(each["bytes"]["total"] for each in reports), loopback_bytes() - before
    print(
        f"{method}: the meter has {metered:,} bytes, {metered / counted:.2%} of the system's count"
    )
    return reports


def main(options, scratch):
    mnist = readers.read(options.data / "mnist", Data(partition="horizontal"), name="MNIST")
    folder = scratch / "aby3"
    reports = train_at_sites(folder, mnist, "aby3", 3, [], "batch_size = 128, learning_rate = 0.1")
    command = [*UNPOOLED, "run", "job.toml", "--out", "rehearsal"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    over_tls, rehearsed = max(map(per_step, reports)), per_step(report_of(folder / "rehearsal"))
    compare("aby3 step in a rehearsal", rehearsed, "over TLS", over_tls)

    training = "rounds = 10, batch_size = 64, learning_rate = 0.01"
    reports = train_at_sites(scratch / "fedavg", mnist, "fedavg", 2, ["hub"], training)
    workload = ["--data", options.data / "mnist", "--model", "mlp", "--parties", 2, "--rounds", 4]
    theirs = run_peer(peer_python(options.environments, "flower"), "flower_deploy.py", *workload)
    # An owner's clock also covers the coordinator's checkpoints.
    ours = max(map(per_step, reports))
    compare("two-owner round over TLS", ours, "Flower", theirs["seconds_per_round"])


if __name__ == "__main__":
    chosen = parser(__doc__).parse_args()
    peer_python(chosen.environments, "flower")  # installed while there is still a network
    isolate()
    with tempfile.TemporaryDirectory() as temporary:
        main(chosen, Path(temporary))
