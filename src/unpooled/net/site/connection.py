"""One TLS session with a peer, over a socket of its own or tunnelled through a relay."""

import socket
import ssl
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress

from unpooled.net.codec import Bytes
from unpooled.net.site import control
from unpooled.net.site.channel import CONTROL, RELAY, UNKNOWN, Broken, Channel

# A relay frame starts with its session, the other end's place in the job, an action, and whether
# it is on its way to the relay or from it.
RELAY_HEADER = struct.Struct("<QIB?")
CARRY, OPEN, CLOSE = range(3)


class Connection(ABC):
    def __init__(
        self, context: ssl.SSLContext, acceptable: Mapping[bytes, str], dialled: bool, place: str
    ) -> None:
        """`acceptable` names the party behind each certificate that the other end may present."""
        self.peer, self.place, self.dialled = "", place, dialled
        self._acceptable = acceptable
        self.channel = Channel(context, not dialled, self._identify)
        self.opened = self.last_heard = self.last_sent = time.monotonic()
        self.hello: control.Hello | None = None
        self.ready = self.heard_bye = self.said_ready = self.said_abort = False
        self.agrees = False  # whether it holds the same job
        self.gone: str | None = None  # why

    @property
    def expected(self) -> str:
        """The peer, if it is known or only one is possible."""
        names = list(self._acceptable.values())
        return self.peer or (names[0] if self.dialled else "")

    @property
    def flushed(self) -> bool:
        return not (self.channel.outbox or self.channel.urgent)

    def say(self, message: control.Control) -> None:
        self.channel.send_frame(CONTROL, control.encode(message))

    def relay(
        self, session: int, index: int, action: int, to_relay: bool, data: Bytes = b""
    ) -> None:
        self.channel.send_frame(RELAY, RELAY_HEADER.pack(session, index, action, to_relay) + data)

    @abstractmethod
    def push(self) -> None:
        """Send what can be sent without waiting."""

    @abstractmethod
    def close(self) -> None: ...

    def _identify(self, certificate: bytes) -> None:
        if certificate not in self._acceptable:
            raise Broken(UNKNOWN)
        self.peer = self._acceptable[certificate]


class Direct(Connection):
    def __init__(
        self,
        context: ssl.SSLContext,
        acceptable: Mapping[bytes, str],
        dialled: bool,
        place: str,
        end: socket.socket,
    ) -> None:
        super().__init__(context, acceptable, dialled, place)
        end.setblocking(False)
        with suppress(OSError):  # it may have been reset already
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.descriptor, self.sent = end, end.fileno(), 0
        self.backlog = memoryview(b"")

    @property
    def flushed(self) -> bool:
        return not self.backlog and super().flushed

    def push(self) -> None:
        while self.backlog or (ciphertext := self.channel.produce()):
            self.backlog = self.backlog or memoryview(ciphertext)
            try:
                count = self.socket.send(self.backlog)
            except BlockingIOError:
                return
            except OSError:
                # Reading will find the end of the stream, after any last words of the peer's.
                self.backlog = memoryview(b"")
                return
            self.backlog, self.sent = self.backlog[count:], self.sent + count
            self.last_sent = time.monotonic()

    def close(self) -> None:
        self.socket.close()


class Tunnelled(Connection):
    """The relay passes this session's ciphertext on, and has none of its keys."""

    def __init__(
        self,
        context: ssl.SSLContext,
        acceptable: Mapping[bytes, str],
        dialled: bool,
        carrier: Connection,
        session: int,
        index: int,
    ) -> None:
        super().__init__(context, acceptable, dialled, f"the relay '{carrier.peer}'")
        self.carrier, self.session, self._index = carrier, session, index
        if dialled:
            carrier.relay(session, index, OPEN, True)

    @property
    def flushed(self) -> bool:
        return super().flushed and self.carrier.flushed

    def push(self) -> None:
        while ciphertext := self.channel.produce():
            self.carrier.relay(self.session, self._index, CARRY, True, ciphertext)
            self.carrier.push()
            self.last_sent = time.monotonic()

    def close(self) -> None:
        if not self.carrier.gone:
            self.carrier.relay(self.session, self._index, CLOSE, True)
