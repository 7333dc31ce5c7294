"""The least time in which this machine can do the operations that a piece of work cannot avoid.

Each rate is the best of many tries on one core, with everything in its cache, times the number of
cores. Whatever is not counted is taken as free, so no program reaches these times.
"""

import gzip
import math
import os
import secrets
import timeit
from functools import cache
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from unpooled.crypto import paillier, ring
from unpooled.crypto.keystream import with_streams
from unpooled.crypto.rlwe import blocks
from unpooled.crypto.rlwe.forms import Sizes
from unpooled.crypto.rlwe.parameters import product_ring
from unpooled.crypto.secure_sum.messages import agree
from unpooled.net.sockets import socket_pair

WIDTHS, BATCH = (784, 128, 128, 10), 128
LAYERS = list(pairwise(WIDTHS))
WEIGHTS = sum((inputs + 1) * outputs for inputs, outputs in LAYERS)
# As (height, depth, width): forward, the weights' gradients, and the hidden values' gradients.
PRODUCTS = [
    *((BATCH, inputs, outputs) for inputs, outputs in LAYERS),
    *((outputs, BATCH, inputs) for inputs, outputs in LAYERS),
    *((BATCH, outputs, inputs) for inputs, outputs in LAYERS[1:]),
]


def best_rate(count, work, tries=200):
    return count / min(timeit.repeat(work, number=1, repeat=tries))


def float_products():
    matrix = np.ones((512, 512), np.float32)
    with threadpool_limits(1):
        return best_rate(512**3, lambda: matrix @ matrix)


def ring_products():
    matrix = np.random.default_rng(0).integers(0, 2**64, (256, 256), np.uint64)
    return best_rate(256**3, lambda: ring.matmul(matrix, matrix))


def stream_bytes():
    words, masks = np.zeros(1 << 15, np.uint64), [(secrets.token_bytes(16), 1)] * 100
    return best_rate(100 * words.nbytes, lambda: with_streams(words, masks))


def agreements():
    key, public = secrets.token_bytes(32), secrets.token_bytes(32)
    return best_rate(1, lambda: agree(key, public), 2000)


def socket_bytes():
    sender, receiver = socket_pair()
    room = bytearray(1 << 17)
    with sender, receiver:
        return best_rate(len(room), lambda: receiver.recv_into(room, sender.send(room)), 2000)


def transforms():
    polynomials = product_ring()
    values = np.ones(polynomials.shape)
    return best_rate(len(values), lambda: polynomials.forward(values), 2000)


def encryptions():
    """Few enough at a time that they stay on one core, after enough to build every table."""
    key = paillier.generate_key()
    return best_rate(96, lambda: key.encrypt(range(96)), 60)


OPERATIONS = {
    float_products: "float32 multiply-adds",
    ring_products: "64-bit multiply-adds",
    stream_bytes: "bytes of AES",
    agreements: "X25519 agreements",
    socket_bytes: "bytes through sockets",
    transforms: "lattice transforms",
    encryptions: "Paillier encryptions",
}


@cache
def rate(operation):
    return operation() * len(os.sched_getaffinity(0))


def local_epochs(data):
    """An epoch of MNIST, in which a pixel that is zero needs no product."""
    [path] = (data / "mnist").glob("train-images*")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        pixels = np.frombuffer(file.read(), np.uint8, offset=16)
    hidden = 3 * sum(map(math.prod, LAYERS[1:])) * len(pixels) // WIDTHS[0]
    return {float_products: 2 * np.count_nonzero(pixels) * WIDTHS[1] + hidden}


def masking(owners, neighbours):
    """An owner's own mask is drawn twice, since the coordinator takes it off."""
    masks = owners * (neighbours + 2)
    return {stream_bytes: masks * 8 * WEIGHTS, agreements: owners * neighbours}


def secret_step(report, times):
    """All parties together do each matrix product so many times."""
    sent = report["bytes"]["training"] / report["steps"]
    return {ring_products: times * sum(map(math.prod, PRODUCTS)), socket_bytes: sent}


def lattice_products():
    """Both directions: one transform for each plain block, and one a prime for each key switch."""
    primes, count = len(product_ring().primes), 0
    for height, depth, width in PRODUCTS:
        ways = Sizes(1, height, depth, width), Sizes(1, width, depth, height)
        cut = min(map(blocks.cheapest, ways), key=lambda each: each.cost)
        results = cut.counts.height * cut.counts.width
        switches = results + (-results >> cut.levels)
        count += 2 * primes * (results * cut.counts.depth + primes * switches)
    return {transforms: count}


def beside_limit(what, seconds, counts):
    least = sum(count / rate(operation) for operation, count in counts.items())
    parts = (f"{n:.3g} {OPERATIONS[each]} at {rate(each):.3g}/s" for each, n in counts.items())
    print(f"{what}: {seconds / least:.1f} times the limit of {least:.3g} s ({'; '.join(parts)})")


if __name__ == "__main__":
    for operation, name in OPERATIONS.items():
        print(f"{rate(operation):.3g} {name} a second", flush=True)
