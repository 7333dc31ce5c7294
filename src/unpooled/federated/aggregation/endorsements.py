"""How an owner that has missed a round can trust the model that came of it.

Owners that check a round sign its result. One signature is enough: an owner who would sign falsely
could as well give the coordinator the key, or shift the sum through its own update.
"""

import hashlib
from typing import Self

import msgspec
import numpy as np

from unpooled.crypto.secure_sum.statements import Signature, credentials_of, statement
from unpooled.federated.aggregation.signed import model_hash
from unpooled.federated.algorithms.fedavg import FedAvg
from unpooled.federated.setting import State
from unpooled.net import Party


class Result(msgspec.Struct, frozen=True):
    """Where training stands after a round."""

    number: int
    model: str
    state: str  # with the coordinator's optimiser
    origin: str  # the state after round 1, which tells it from runs that began otherwise

    @classmethod
    def of(cls, algorithm: FedAvg, number: int, state: State, origin: str) -> Self:
        model, whole = model_hash(algorithm.news(state, number + 1, 0)), state_hash(state)
        return cls(number, model, whole, whole if number == 1 else origin)

    def endorse(self, party: Party, context: bytes) -> "Endorsement":
        signature = credentials_of(party).sign(statement("result", context, self))
        return Endorsement(self, party.name, signature)


class Endorsement(msgspec.Struct, frozen=True):
    result: Result
    signer: str
    signature: Signature

    def is_signed(self, checker: Party, context: bytes) -> bool:
        said = statement("result", context, self.result)
        return credentials_of(checker).signed_by(self.signer, said, self.signature)


def state_hash(state: State) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        digest.update(np.ascontiguousarray(state[name]).data)
    return digest.hexdigest()
