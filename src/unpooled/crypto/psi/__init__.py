"""Private set intersection by Diffie-Hellman on Curve25519, for parties that follow the protocol.

The hub meets each other owner apart, and each side of a pair draws a new secret scalar. Both send
their keys, shuffled, hashed to the curve and blinded. Each blinds the other's points again, and
the owner returns its results, so the hub can see which twice-blinded points are equal. When it has
met everyone, it tells each owner which of that owner's points stand for keys that all hold.

Who learns what:

- The hub learns how many keys each owner has, and which of its own keys each owner holds. With
  three or more owners, that is more than the final intersection.
- Every other owner learns how many keys the hub has, and the final intersection.

Nobody learns a key that it does not hold, or the order of another's keys. A party that lists keys
which it does not really hold learns the same about those, and nothing here can prevent that.
"""

from unpooled.crypto.psi.protocol import MOST_KEYS, intersect

__all__ = ["MOST_KEYS", "intersect"]
