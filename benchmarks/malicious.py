"""784-128-128-10 at batch 128 against a party that may cheat.

`fantastic-four` trains one epoch of MNIST beside SPU's semi-honest ABY3. Then each maliciously
secure protocol takes a few steps beside torch.
"""

import copy
import sys
import warnings

import torch
from torch import nn

import unpooled
from unpooled.methods import CATALOGUE
from unpooled.methods.shared.base import PreprocessedOptions, Shared

import limits
from harness import compare, mnist_job, parser, peer_python, per_step, run_job, run_peer

BATCH, RATE, ACCURACY = 128, 0.1, 0.92
# Of the distance that torch's weights move. It allows for a ReLU that rounding flips.
TOLERANCE = 0.01
FURTHER = {"swift": [{"compute": list("abcd")}]}


def beside_spu(options):
    spu = None if options.alone else peer_python(options.environments, "spu")
    ours = run_job(
        mnist_job(options.data, "fantastic-four"),
        training__epochs=1,
        training__batch_size=BATCH,
        training__learning_rate=RATE,
    )
    steps, accuracy = ours["steps"], ours["metrics"]["accuracy"]
    print(
        f"fantastic-four: {per_step(ours):.4f} s, {ours['bytes']['training'] / steps / 1e6:.1f} MB "
        f"and {ours['exchanges'] / steps:.0f} exchanges a step; accuracy {accuracy:.2%} after "
        f"{steps} steps (target: {ACCURACY:.0%})",
        flush=True,
    )
    limits.beside_limit("fantastic-four", per_step(ours), limits.secret_step(ours, 4 * 3))
    if not spu:
        return accuracy >= ACCURACY
    theirs = run_peer(spu, "spu_mlp.py", "--protocol", "ABY3", "--iterations", 10, "--warmup", 2)
    peer = f"{theirs['peer']}, semi-honest ABY3 ({theirs['bytes_per_iteration'] / 1e6:.1f} MB)"
    seconds = theirs["seconds_per_iteration"]
    compare("fantastic-four step", per_step(ours), peer, seconds, "over 1")
    return accuracy >= ACCURACY and per_step(ours) < seconds


def settings():
    """Each method that withstands a malicious computing party, with its further keys."""
    for name, method in CATALOGUE.items():
        if issubclass(method, Shared) and "malicious" in method.entry.adversaries:
            dealt = issubclass(method.entry.options, PreprocessedOptions)
            for keys in [{}, *FURTHER.get(name, [])]:
                yield name, keys | ({"preprocessing": "dealer"} if dealt else {})


def flat(network):
    return nn.utils.parameters_to_vector(network.parameters()).detach()


def follows_torch(name, keys, steps):
    """Every step takes the same batch, so that the order of rows cannot matter."""
    torch.manual_seed(0)
    y = torch.arange(BATCH) % 10
    x = torch.randn(10, 784)[y] + torch.randn(BATCH, 784)
    layers = nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    network = nn.Sequential(*layers)
    reference = copy.deepcopy(network)
    optimizer = torch.optim.SGD(reference.parameters(), RATE)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(reference(x), y).backward()
        optimizer.step()

    owners = dict(zip("abcd", zip(x.chunk(4), y.chunk(4))))
    training = {"epochs": steps, "batch_size": BATCH, "learning_rate": RATE}
    run = unpooled.train(network, owners, name, adversary="malicious", **training, **keys)
    error = (flat(run.model) - flat(reference)).norm() / (flat(network) - flat(reference)).norm()
    report, roles = run.report, run.report["roles"]
    print(
        f"{name}, {len(roles['compute'])} parties{' and a dealer' * ('dealer' in roles)}: "
        f"{per_step(report):.2f} s and {report['bytes']['training'] / steps / 1e6:,.0f} MB a step; "
        f"off torch by {error:.3%} of its {steps} steps (target: under {TOLERANCE:.0%})",
        flush=True,
    )
    return error < TOLERANCE


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["mnist", *dict(settings())], action="append")
    arguments.add_argument("--alone", action="store_true", help="leave SPU out")
    arguments.add_argument("--steps", type=int, default=3, help="beside torch")
    chosen = arguments.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    met = [beside_spu(chosen)] if "mnist" in (chosen.only or ["mnist"]) else []
    for method, further in settings():
        if method in (chosen.only or [method]):
            met.append(follows_torch(method, further, chosen.steps))
    sys.exit(not all(met))
