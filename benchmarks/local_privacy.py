"""What the locally private methods learn of MNIST, and what their papers' settings cost in all."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import unpooled
from unpooled.federated.aggregation import envelopes, shuffled
from unpooled.methods.private import Private
from unpooled.privacy import accounting
from unpooled.privacy.accounting import Concentrated, Pure, epsilon_of
from unpooled.privacy.randomisers.shuffling import shuffled as shuffle_cost

from harness import mnist_job, parser, run_job

METHODS = ["ldp-fedsgd", "rr-ladp", "flame", "ldp-fl"]
DELTA, ROUNDS = 1e-5, 10
# The method, owners, epsilon of a value, values in a report, honest crowd, and the job's keys.
PAPERS = [
    ("ldp-fedsgd", 1000, 8 / 3, 3, None, "fraction = 1"),
    ("flame", 1000, 0.5, 157, 567, "padding = 333, clip = 0.01"),
    ("ldp-fl", 100, 1.0, 7850, 57, 'ranges = "layer", clip = 0.075'),
]


def job_for(data, method):
    """The classes are declared, since a small budget cannot find them under local noise."""
    classes = f"label = 'y', columns.y.categories = {list('0123456789')}"
    return mnist_job(data, method, "logistic").replace('"horizontal"', f'"horizontal", {classes}')


def on_defaults(data, method, epsilon):
    started = time.perf_counter()
    report = run_job(job_for(data, method), simulate__parties=1000, privacy__epsilon=epsilon)
    alone = report["settings"].get("epsilon_without_shuffler")
    print(
        f"{method}, epsilon {report['guarantee']['epsilon']:.3g}: "
        f"accuracy {report['metrics']['accuracy']:.3f}, {time.perf_counter() - started:.0f} s, "
        f"{report['peak_bytes'] / 1e9:.2f} GB"
        + (f", epsilon {alone:.0f} without the shuffler" if alone else ""),
        flush=True,
    )


def budget_for(training):
    """The job's epsilon that leaves this much for training, once preparing has had its share."""
    epsilon = epsilon_of([training], DELTA)
    for _ in range(20):
        rho = Private.preparation_share * accounting.rho_for(epsilon, DELTA * 3 / 4)
        epsilon = epsilon_of([Concentrated(rho, DELTA / 4), training], DELTA)
    return epsilon


def leave_envelopes_open():
    """The papers' settings have millions of values in a round. Sealing changes none of them."""

    def seal(coordinates, outputs, public_key):
        room = np.zeros((len(coordinates), envelopes.ENVELOPE_BYTES // 4), np.int32)
        room[:, 0], room[:, 1] = coordinates, outputs
        return room.view(np.uint8)

    shuffled.seal = seal
    shuffled.unseal = lambda sealed, *keys: sealed.view(np.int32)[:, :2].T.astype(np.int64)


def as_in_paper(data, method, owners, each, values, crowd, keys):
    local = Pure(each, values * ROUNDS)
    training = shuffle_cost(each, crowd, values * ROUNDS) if crowd else local
    text = job_for(data, method).replace("parties = 3", f"parties = {owners}")
    text = text.replace(f'"{method}"', f'"{method}", coordinates = {values}, {keys}')
    text += f"privacy = {{ epsilon = {budget_for(training)}, delta = {DELTA} }}\n"
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        Path(scratch, "job.toml").write_text(text)
        report = unpooled.run(Path(scratch, "job.toml"), out=Path(scratch, "run")).report
    print(
        f"{method}, {owners} owners, {values} values at epsilon "
        f"{report['settings']['epsilon_per_value']:.3g}, {report['steps']} rounds: accuracy "
        f"{report['metrics']['accuracy']:.3f}; training costs epsilon "
        f"{epsilon_of([training], DELTA):.1f}, and {epsilon_of([local], DELTA):.1f} unshuffled",
        flush=True,
    )


def main():
    made = parser(__doc__)
    made.add_argument("part", choices=["defaults", "papers"])
    made.add_argument("--epsilon", type=float, nargs="+", default=[8])
    made.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    asked = made.parse_args()
    if asked.part == "defaults":
        for epsilon in asked.epsilon:
            for method in asked.methods:
                on_defaults(asked.data, method, epsilon)
    else:
        leave_envelopes_open()
        for setting in PAPERS:
            if setting[0] in asked.methods:
                as_in_paper(asked.data, *setting)


if __name__ == "__main__":
    main()
