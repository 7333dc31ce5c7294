"""The parties of a protocol: their exchanges, and a random stream for each two of them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from greenlet import getcurrent, greenlet

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import KEY_BYTES, Prg, new_key
from unpooled.mpc.protocols.base import Result
from unpooled.net import Expect, Lockstep, Party

KEY = Expect(np.uint8, (KEY_BYTES,))


class Circle:
    def __init__(
        self, party: Party, names: Sequence[str], lockstep: Lockstep | None = None
    ) -> None:
        self.party, self.names = party, list(names)
        self.index = self.names.index(party.name)
        self.lockstep = lockstep or Lockstep(party)
        self.exchange = self.lockstep.exchange
        self._streams: dict[greenlet, dict[str, Prg]] = {}
        self._begin()

    @property
    def present(self) -> list[str]:
        """Those of `names` that take part, in the same order."""
        return self.names

    @property
    def _stream_names(self) -> list[str]:
        return self.present

    def _begin(self) -> None:
        self._take_keys()

    def _take_keys(self) -> None:
        # Of each two, the one that is listed first chooses the key.
        place = self.present.index(self.party.name)
        earlier, later = self.present[:place], self.present[place + 1 :]
        keys = {name: new_key() for name in [self.party.name, *later]}
        send = [(name, np.frombuffer(keys[name], np.uint8)) for name in later]
        told = self.exchange("key", send, [(name, KEY) for name in earlier])
        keys |= {name: key.tobytes() for name, key in zip(earlier, told)}
        self._streams = {getcurrent(): {name: QuickPrg(key) for name, key in keys.items()}}

    def stream(self, peer: str) -> Prg:
        """What this party and that one alone can draw. With its own name, it is alone."""
        return self._streams[getcurrent()][peer]

    def together(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """Each task gets streams of its own, so that no interleaving can put them out of step."""

        def run(task: Callable[[], Result], keys: dict[str, bytes]) -> Result:
            self._streams[getcurrent()] = _Streams(keys)
            try:
                return task()
            finally:
                del self._streams[getcurrent()]

        if len(tasks) == 1:
            return [tasks[0]()]
        streams = {name: self.stream(name) for name in self._stream_names}
        return self.lockstep.together(
            [
                partial(run, task, {name: each.bytes(KEY_BYTES) for name, each in streams.items()})
                for task in tasks
            ]
        )


class _Streams(dict[str, Prg]):
    """Starting a cipher takes time, and most tasks use only some of their streams."""

    def __init__(self, keys: dict[str, bytes]) -> None:
        self._keys = keys

    def __missing__(self, peer: str) -> Prg:
        return self.setdefault(peer, QuickPrg(self._keys[peer]))
