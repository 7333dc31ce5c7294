"""Paillier at 2048 bits beside phe, the work of one secureboost tree, and two whole methods."""

import resource
import time
from contextlib import contextmanager

import numpy as np
import phe
import polars as pl
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score

import unpooled
from unpooled.crypto import paillier
from unpooled.federated.vertical.secureboost.sums import Input, left_sums

from harness import parser

ROWS, FEATURES, BINS = 24_000, 12, 32


def cpu_seconds():
    """A worker counts once it has ended, as it does when its key is dropped."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (0, resource.RUSAGE_CHILDREN))


@contextmanager
def timed(what, count):
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    print(f"  {what}: {count:,} in {seconds:.2f} s, {count / seconds:,.0f} a second", flush=True)


def tree():
    """The root and the smaller child at three more levels: 720,000 additions. Tables start cold."""
    key, draw = paillier.generate_key(), np.random.default_rng(0)
    public, pair = key.public, paillier.Packing(48, 2)
    gradients = draw.integers(-(2**30), 2**30, (ROWS, 2))
    bins = draw.integers(0, BINS, (ROWS, FEATURES))
    nodes = [np.arange(ROWS)]
    for children in 1, 2, 4:
        nodes += np.split(draw.permutation(ROWS)[: ROWS // 2], children)
    packing, count = paillier.Packing.fitting(public, 96), len(nodes) * FEATURES * (BINS - 1)
    started = time.perf_counter()
    with timed("encryptions by the key holder", ROWS):
        encrypted = key.encrypt(pair.pack(gradients.flat))
    with timed("ciphertexts to bytes and back, checked", ROWS):
        encrypted = paillier.from_wire(public, paillier.to_wire(public, encrypted), "peer")
    inputs = [Input(column, BINS, False) for column in bins.T]
    with timed("additions into buckets", sum(map(len, nodes)) * FEATURES):
        sums = []
        for rows in nodes:
            places = np.where(np.isin(np.arange(ROWS), rows), 0, 1)
            sums += left_sums(public, encrypted, places, 1, inputs)[0]
    with timed("sums compressed, re-randomised and decrypted", count):
        opened = key.decrypt(public.rerandomise(packing.compress(public, sums)))
    seconds = time.perf_counter() - started
    found = pair.unpack(packing.unpack(opened, count), 2 * count)
    assert found[:2] == gradients[bins[:, 0] == 0].sum(0).tolist()
    return seconds


def operations():
    key = paillier.generate_key()
    key.public.encrypt(range(1000))
    with timed("encryptions by others, with tables built", 1000):
        encrypted = key.public.encrypt(range(1000))
    with timed("decryptions", 500):
        key.decrypt(encrypted[:500])


def phe_seconds():
    """Wall and CPU seconds for a tree's gradient values, from a sample of 200."""
    public, _ = phe.generate_paillier_keypair(n_length=2048)
    started = np.array([time.perf_counter(), cpu_seconds()])
    for value in np.linspace(-1, 1, 200).tolist():
        public.encrypt(value)
    return ([time.perf_counter(), cpu_seconds()] - started) / 200 * 2 * ROWS


def methods():
    """Defaults, on 500 rows of 10 columns among three owners."""
    draw = np.random.default_rng(0)
    x = draw.normal(size=(1500, 10))
    y = x @ draw.normal(size=10) + 2 * draw.normal(size=1500)
    names = [f"x{number}" for number in range(10)]
    ridge = r2_score(y[500:], Ridge().fit(x[:500], y[:500]).predict(x[500:]))
    logistic = LogisticRegression().fit(x[:500], y[:500] > 0).decision_function(x[500:])
    auc = roc_auc_score(y[500:] > 0, logistic)
    for method, kind, partition, metric, pooled in (
        ("phong-he", "logistic", "horizontal", "auc", auc),
        ("phong-he", "mlp", "horizontal", "auc", auc),
        ("giacomelli-ridge", "linear", "horizontal", "r2", ridge),
        ("giacomelli-ridge", "linear", "vertical", "r2", ridge),
    ):
        table = pl.DataFrame(x, names).with_columns(y=y if metric == "r2" else y > 0)
        table = table.with_row_index("key")
        owners = {f"o{n}": table.head(500).gather_every(3, n) for n in range(3)}
        if partition == "vertical":
            owners = {
                f"o{n}": table.head(500).select("key", *[*names, "y"][n::3]) for n in range(3)
            }
        keys = {"label": "y", "id": "key", "partition": partition, "test": table.tail(1000)}
        before = cpu_seconds()
        report = unpooled.train(kind, owners, method, **keys).report
        print(
            f"{method}, {kind}, {partition}: {report['seconds']['training']:.1f} s "
            f"({cpu_seconds() - before:.1f} CPU s; target 300 s), "
            f"{report['bytes']['training'] / 1e6:.2f} MB, {metric} {report['metrics'][metric]:.4f} "
            f"(scikit-learn's linear model {pooled:.4f}; target within 0.03)",
            flush=True,
        )


if __name__ == "__main__":
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("--only", choices=["tree", "methods"])
    only = arguments.parse_args().only
    if only != "methods":
        theirs, theirs_cpu = phe_seconds()
        print(
            f"phe: {2 * ROWS / theirs:.0f} encryptions a second, so {theirs:.0f} s for {2 * ROWS:,}"
        )
        before = cpu_seconds()
        ours = tree()
        print(
            f"one tree: {ours:.1f} s, 1/{theirs / ours:.0f} of phe (target 1/40); "
            f"{cpu_seconds() - before:.1f} CPU s against {theirs_cpu:.0f}"
        )
        operations()
    if only != "tree":
        methods()
