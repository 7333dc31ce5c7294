"""A relay's part: pass ciphertext between two parties that cannot be dialled."""

from collections.abc import Callable, Collection, Sequence

from unpooled.net.site.channel import WINDOW, Broken
from unpooled.net.site.connection import CLOSE, OPEN, Connection

# Each end keeps to its window, so an honest session never has much more than this waiting.
_ROOM_FOR_A_SESSION = 2 * WINDOW
_SESSIONS_FOR_A_PAIR = 4


class Relay:
    def __init__(
        self,
        parties: Sequence[str],
        pairs: Collection[frozenset[str]],
        find: Callable[[str], Connection | None],
    ) -> None:
        self._parties, self._pairs, self._find = parties, pairs, find
        self._sessions: dict[int, tuple[Connection, Connection]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._sessions)

    def pass_on(
        self, source: Connection, session: int, index: int, action: int, data: bytes
    ) -> None:
        if action == OPEN:
            self._open(source, session, index)
        ends = self._sessions.get(session)
        if ends is None or source not in ends:
            return
        target = ends[0] if ends[1] is source else ends[1]
        target.relay(session, self._parties.index(source.peer), action, False, data)
        target.push()
        if action == CLOSE:
            del self._sessions[session]
        elif len(target.channel.urgent) > _ROOM_FOR_A_SESSION * len(self._sessions):
            raise Broken("sent more through the relay than it may")

    def forget(self, gone: Connection) -> None:
        for session, ends in list(self._sessions.items()):
            if gone in ends:
                self.pass_on(gone, session, 0, CLOSE, b"")

    def _open(self, source: Connection, session: int, index: int) -> None:
        name = self._parties[index]
        if frozenset([source.peer, name]) not in self._pairs or session in self._sessions:
            raise Broken("asked for a relay that the job does not provide")
        open_now = sum(
            {each.peer for each in ends} == {source.peer, name} for ends in self._sessions.values()
        )
        if (target := self._find(name)) and open_now < _SESSIONS_FOR_A_PAIR:
            self._sessions[session] = source, target
        else:
            source.relay(session, index, CLOSE, False)
