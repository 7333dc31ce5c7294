"""Time unpooled beside its peers on MNIST with a 784-128-128-10 network, and print the ratios."""

import sys

import limits
from harness import compare, mnist_job, parser, peer_python, per_step, run_job, run_peer


def federated(options, method, *flower_options, **keys):
    """Flower's script takes no further keys, so a job with some runs alone."""
    workload = ["--data", options.data / "mnist", "--model", "mlp", "--parties", 100, "--rounds", 4]
    flower = None if options.alone or keys else peer_python(options.environments, "flower")
    ours = run_job(
        mnist_job(options.data, method),
        simulate__parties=100,
        training__rounds=10,
        training__epochs=1,
        training__batch_size=64,
        training__learning_rate=0.01,
        **keys,
    )
    neighbours = ours["settings"].get("neighbours")
    degree = f", {neighbours} neighbours" if neighbours else ""
    print(f"{method}: {per_step(ours):.3f} s a round, {ours['peak_bytes'] / 1e9:.2f} GB{degree}")
    masking = limits.masking(100, neighbours) if neighbours else {}
    limits.beside_limit(method, per_step(ours), limits.local_epochs(options.data) | masking)
    if flower:
        if method == "fedavg":
            loop = run_peer(sys.executable, "torch_loop.py", *workload)
            compare("fedavg round", per_step(ours), "torch loop", loop["seconds_per_round"])
        theirs = run_peer(flower, "flower_fedavg.py", *workload, *flower_options)
        compare(f"{method} round", per_step(ours), "Flower", theirs["seconds_per_round"])


def shared(options, method, peers, **keys):
    """Each peer is its environment, protocol and timed steps, and the ratio to reach."""
    peers = [] if options.alone else peers
    pythons = {name: peer_python(options.environments, name) for name, *_ in peers}
    ours = run_job(
        mnist_job(options.data, method),
        training__epochs=1,
        training__batch_size=128,
        training__learning_rate=0.1,
        **keys,
    )
    steps, sent, seconds = ours["steps"], ours["bytes"], ours["seconds"]
    label = " ".join([method, *filter(None, [keys.get("method__preprocessing")])])
    print(
        f"{label}: {per_step(ours):.4f} s, {sent['training'] / steps / 1e6:.2f} MB and "
        f"{ours['exchanges'] / steps:.1f} exchanges a step (offline: "
        f"{seconds['offline'] / steps:.4f} s and {sent['offline'] / steps / 1e6:.2f} MB); "
        f"accuracy {ours['metrics']['accuracy']:.2%} after {steps} steps",
        flush=True,
    )
    lattices = limits.lattice_products() if keys.get("method__preprocessing") == "joint" else {}
    # Under aby2 each party does a product twice, and a dealer or else each party once more.
    counts = limits.secret_step(ours, 6 if lattices else 5) | lattices
    limits.beside_limit(label, per_step(ours), counts)
    for name, protocol, timed, target in peers:
        workload = ["--protocol", protocol, "--iterations", timed, "--warmup", 1 + (timed >= 10)]
        theirs = run_peer(pythons[name], f"{name}_mlp.py", *workload)
        peer = f"{theirs['peer']}, {protocol} ({theirs['bytes_per_iteration'] / 1e6:.1f} MB)"
        compare(f"{label} step", per_step(ours), peer, theirs["seconds_per_iteration"], target)


def two_parties(options, preprocessing, peers, **keys):
    shared(options, "aby2", peers, method__preprocessing=preprocessing, simulate__parties=2, **keys)


BENCHMARKS = {
    "fedavg": lambda options: federated(options, "fedavg"),
    "secagg": lambda options: federated(options, "secagg", "--secagg-shares", 7),
    "dp-fedavg": lambda options: federated(options, "dp-fedavg", privacy__epsilon=8),
    "aby3": lambda options: shared(options, "aby3", [("spu", "ABY3", 10, "8, aim 20")]),
    "aby2": lambda options: two_parties(
        options, "joint", [("spu", "CHEETAH", 3, "2, aim 5")], training__max_steps=20
    ),
    "aby2-dealer": lambda options: two_parties(
        options, "dealer", [("spu", "SEMI2K", 10, "4"), ("crypten", "TFP", 10, "10")]
    ),
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=BENCHMARKS, action="append")
    arguments.add_argument("--alone", action="store_true", help="leave the peers out")
    chosen = arguments.parse_args()
    for name in chosen.only or BENCHMARKS:
        BENCHMARKS[name](chosen)
