"""Time unpooled beside its peers on MNIST with a 784-128-128-10 network, and print the ratios."""

import sys

from harness import compare, mnist_job, parser, peer_python, per_step, run_job, run_peer


def federated(options, method, *flower_options):
    workload = ["--data", options.data / "mnist", "--model", "mlp", "--parties", 100, "--rounds", 4]
    flower = None if options.alone else peer_python(options.environments, "flower")
    ours = run_job(
        mnist_job(options.data, method),
        simulate__parties=100,
        training__rounds=10,
        training__epochs=1,
        training__batch_size=64,
        training__learning_rate=0.01,
    )
    neighbours = ours["settings"].get("neighbours")
    degree = f", {neighbours} neighbours" if neighbours else ""
    print(f"{method}: {per_step(ours):.3f} s a round, {ours['peak_bytes'] / 1e9:.2f} GB{degree}")
    if flower:
        if method == "fedavg":
            loop = run_peer(sys.executable, "torch_loop.py", *workload)
            compare("fedavg round", per_step(ours), "torch loop", loop["seconds_per_round"])
        theirs = run_peer(flower, "flower_fedavg.py", *workload, *flower_options)
        compare(f"{method} round", per_step(ours), "Flower", theirs["seconds_per_round"])


def shared(options):
    spu = None if options.alone else peer_python(options.environments, "spu")
    ours = run_job(
        mnist_job(options.data, "aby3"),
        training__epochs=1,
        training__batch_size=128,
        training__learning_rate=0.1,
    )
    steps = ours["steps"]
    print(
        f"aby3: {per_step(ours):.4f} s, {ours['bytes']['training'] / steps / 1e6:.2f} MB and "
        f"{ours['exchanges'] / steps:.1f} exchanges a step; "
        f"accuracy {ours['metrics']['accuracy']:.2%} after one epoch"
    )
    if spu:
        theirs = run_peer(spu, "spu_mlp.py", "--protocol", "ABY3", "--iterations", 10)
        compare("aby3 step", per_step(ours), "SPU's ABY3", theirs["seconds_per_iteration"])


BENCHMARKS = {
    "fedavg": lambda options: federated(options, "fedavg"),
    "secagg": lambda options: federated(options, "secagg", "--secagg-shares", 7),
    "aby3": shared,
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=BENCHMARKS, action="append")
    arguments.add_argument("--alone", action="store_true", help="leave the peers out")
    chosen = arguments.parse_args()
    for name in chosen.only or BENCHMARKS:
        BENCHMARKS[name](chosen)
