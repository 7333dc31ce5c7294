"""Differential privacy: the samplers' rates, and what dp-fedavg learns within its budget."""

import logging
import tempfile
import time
import warnings
from pathlib import Path

from tables import frame_of, pooled, studies

import unpooled
from unpooled.privacy.noise import discrete_gaussian, discrete_laplace

from harness import mnist_job, parser, run_job


def samplers(data):
    for sampler in discrete_gaussian, discrete_laplace:
        for scale in 3.0, 2.0**30:
            started = time.process_time()
            count = len(sampler(scale, 4_000_000))
            rate = count / (time.process_time() - started) / 1e6
            print(f"{sampler.__name__}({scale:g}): {rate:.1f} million a second", flush=True)


def mnist(data):
    sampled = {"method__fraction": 0.1, "training__rounds": 100}
    for method, name, keys in [
        ("dp-fedavg", "defaults", {}),
        ("dp-fedavg", "fraction 0.1, 100 rounds", sampled),
        ("geyer-dp", "fraction 0.1, 100 rounds", sampled),
    ]:
        job = mnist_job(data, method, "logistic")
        report = run_job(job, simulate__parties=1000, privacy__epsilon=8, **keys)
        show(f"MNIST, 1,000 owners, {method}, {name}", report, "accuracy")


def credit(data):
    with tempfile.TemporaryDirectory() as folder:
        _, kind, owners, test, keys, reading = next(studies(data, Path(folder)))
        for noise in "central", "distributed", "local":
            run = unpooled.train(
                kind, owners, "dp-fedavg", test=test, epsilon=1, noise=noise, **keys
            )
            show(f"credit-default, 3 owners, {noise} noise", run.report, "auc")
        train, held = (frame_of(each, None, reading) for each in (owners.values(), [test]))
        print(f"credit-default, pooled: auc {pooled(kind, train, held, keys['label']):.4f}")


def show(name, report, metric):
    promise = report["guarantee"]
    print(
        f"{name}: {metric} {report['metrics'][metric]:.4f} at epsilon {promise['epsilon']:.3f} and "
        f"delta {promise['delta']:g} for each {promise['unit']} "
        f"({report['seconds']['total']:.0f} s)",
        flush=True,
    )


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    parts = {each.__name__: each for each in (samplers, mnist, credit)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=parts)
    options = arguments.parse_args()
    for name, part in parts.items():
        if options.only in (None, name):
            part(options.data)
