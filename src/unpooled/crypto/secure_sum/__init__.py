"""Secure summation by double masking, against a coordinator and colluding owners.

The protocol is that of Bonawitz et al. (CCS 2017). Large groups use the sparse neighbour graph of
Bell et al. (CCS 2020). One sum takes four messages from each owner:

1. keys: a fresh X25519 mask key, and a channel key;
2. shares: Shamir shares of its mask key and of a fresh self-mask seed, sealed for each neighbour;
3. masked: its input, plus its self mask, plus or minus a mask agreed with each neighbour;
4. unmask: for each neighbour, a share of the seed if its input arrived, else of the mask key.

That holds against a semi-honest coordinator. On a `signed_graph` it may lie: owners sign their keys
and their partners, and confirm the list of survivors to each other before step 4.
"""

from unpooled.crypto.secure_sum.collecting import collect
from unpooled.crypto.secure_sum.contributor import Contributor
from unpooled.crypto.secure_sum.graph import Graph, design_graph, least_signed_quorum, signed_graph
from unpooled.crypto.secure_sum.groups import Group, WideIntegers, Words
from unpooled.crypto.secure_sum.messages import PHASES, Sum, require_quorum

__all__ = [
    "PHASES",
    "Contributor",
    "Graph",
    "Group",
    "Sum",
    "WideIntegers",
    "Words",
    "collect",
    "design_graph",
    "least_signed_quorum",
    "require_quorum",
    "signed_graph",
]
