"""Each (coordinate, output) in a sealed box of its own, which only the coordinator can open.

libsodium makes a new X25519 key for every box, so nothing links two boxes of one owner.
"""

import numpy as np
from nacl.bindings import crypto_box_seal, crypto_box_seal_open, crypto_box_SEALBYTES
from nacl.exceptions import CryptoError

from unpooled.errors import BadMessage
from unpooled.net import Array

_ENTRY = np.dtype([("coordinate", "<u4"), ("output", "<i8")])
ENVELOPE_BYTES = _ENTRY.itemsize + crypto_box_SEALBYTES


def seal(coordinates: Array, outputs: Array, public_key: bytes) -> Array:
    entries = np.empty(len(coordinates), _ENTRY)
    entries["coordinate"], entries["output"] = coordinates, outputs
    rows = entries.view(np.uint8).reshape(-1, _ENTRY.itemsize)
    try:
        sealed = b"".join(crypto_box_seal(row.tobytes(), public_key) for row in rows)
    except CryptoError:
        raise BadMessage("The coordinator offered an X25519 key of small order.") from None
    return np.frombuffer(sealed, np.uint8).reshape(-1, ENVELOPE_BYTES)


def unseal(envelopes: Array, public_key: bytes, key: bytes) -> tuple[Array, Array]:
    try:
        opened = b"".join(crypto_box_seal_open(row.tobytes(), public_key, key) for row in envelopes)
    except CryptoError:
        raise BadMessage("The shuffler passed on a report that cannot be opened.") from None
    entries = np.frombuffer(opened, _ENTRY)
    return entries["coordinate"].astype(np.int64), entries["output"]
