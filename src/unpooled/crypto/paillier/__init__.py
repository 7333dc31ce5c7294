"""Paillier encryption, in batches, on all cores.

Plaintexts are Python integers of either sign, below N/2 in size. `Ciphertexts` is a plain list.
Arithmetic is modulo N and cannot see an overflow: the caller bounds its values by `plaintext_bits`.

    key = generate_key()                   # keys.KEY_BITS or more; `at_least` only raises it
    send_public_key(party, peer, key.public);   public = receive_public_key(party, peer)
    send_private_key(party, peer, key);         key = receive_private_key(party, peer)

    key.encrypt(values)                    # the key holder: several times as fast
    key.decrypt(ciphertexts)               # signed integers
    public.encrypt(values)                 # anyone else
    public.rerandomise(ciphertexts)        # ALWAYS, before a result goes to the key holder

    public.add(a, b);  public.subtract(a, b);  public.add_plain(a, values)      # element by element
    public.multiply(a, factors)            # one integer for all, or one for each
    public.total(a)                        # one ciphertext
    public.matmul(matrix, a)               # integers, dense or scipy sparse, times a vector

    packing = Packing.fitting(public, value_bits, summands)     # or Packing(slot_bits, slots)
    packing.pack(values);  packing.unpack(plaintexts, count)
    packing.compress(public, ciphertexts)  # `slots` ciphertexts in one; decrypt, then `unpack`

    statistical_masks(count, value_bits)   # to hide integers without wrapping round N
    public.uniform_masks(count)            # to hide anything; `public.signed` reduces modulo N

    send_ciphertexts(party, peer, step, public, ciphertexts)
    receive_ciphertexts(party, peer, step, public, count)       # an integer or AtMost
    to_wire(public, ciphertexts);  expect(public, count);  from_wire(public, array, peer)
    integers_to_wire(values, bits);  expect_integers(count, bits);  integers_from_wire(array)

`keys.py` gives the security argument. The `small_keys` fixture lowers `keys.KEY_BITS` for a test.
"""

from unpooled.crypto.paillier.arithmetic import Ciphertext, Ciphertexts
from unpooled.crypto.paillier.keys import PrivateKey, PublicKey, generate_key
from unpooled.crypto.paillier.packing import STATISTICAL_BITS, Packing, statistical_masks
from unpooled.crypto.paillier.wire import (
    expect,
    expect_integers,
    from_wire,
    integers_from_wire,
    integers_to_wire,
    receive_ciphertexts,
    receive_private_key,
    receive_public_key,
    send_ciphertexts,
    send_private_key,
    send_public_key,
    to_wire,
)

__all__ = [
    "STATISTICAL_BITS",
    "Ciphertext",
    "Ciphertexts",
    "Packing",
    "PrivateKey",
    "PublicKey",
    "expect",
    "expect_integers",
    "from_wire",
    "generate_key",
    "integers_from_wire",
    "integers_to_wire",
    "receive_ciphertexts",
    "receive_private_key",
    "receive_public_key",
    "send_ciphertexts",
    "send_private_key",
    "send_public_key",
    "statistical_masks",
    "to_wire",
]
