"""Deal one source's rows to several owners, evenly or with skewed labels."""

import numpy as np

from unpooled.errors import DataError
from unpooled.job.tables import parse_skew
from unpooled.net import Array


def strata(labels: Array) -> Array:
    """A group number for each row: its class, or for a quantity its tenth of the rows."""
    values, groups = np.unique(labels, return_inverse=True)
    if len(values) > 100 and labels.dtype.kind == "f":
        return np.argsort(np.argsort(labels)) * 10 // len(labels)
    return groups


def deal(groups: Array, owners: int, skew: str, seed: int) -> list[Array]:
    """Each owner's row numbers. Every row goes to one owner, and every owner gets a row."""
    if len(groups) < owners:
        raise DataError(f"There are {len(groups):,} rows, too few for {owners:,} owners.")
    kind, parameter = parse_skew(skew)
    generator = np.random.default_rng([seed, 2])
    order = generator.permutation(len(groups))
    if kind == "iid":
        hands = np.array_split(order, owners)
    elif kind == "shards":
        count = owners * int(parameter)
        if count > len(groups):
            raise DataError(f"There are {len(groups):,} rows, too few for {count:,} shards.")
        shards = np.array_split(order[np.argsort(groups[order], kind="stable")], count)
        picks = generator.permutation(count).reshape(owners, -1)
        hands = [np.concatenate([shards[shard] for shard in pick]) for pick in picks]
    else:
        holder = np.empty(len(groups), np.int64)
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            shares = generator.dirichlet(np.full(owners, parameter))
            holder[rows] = generator.choice(owners, len(rows), p=shares)
        holder[order[:owners]] = np.arange(owners)
        hands = np.split(np.argsort(holder), np.cumsum(np.bincount(holder))[:-1])
    return [np.sort(hand) for hand in hands]


def hold_out(rows: int, share: float, seed: int) -> tuple[Array, Array]:
    """Row numbers to train on and to test on."""
    order = np.random.default_rng([seed, 3]).permutation(rows)
    held = min(rows - 1, round(rows * share))
    return np.sort(order[held:]), np.sort(order[:held])
