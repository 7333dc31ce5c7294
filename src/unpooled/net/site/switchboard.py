"""All of one site's connections: accepting, dialling, relaying, and noticing silence.

It is not thread-safe. `SiteLinks` lets one thread at a time turn it.
"""

import secrets
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from unpooled.net.codec import Bytes
from unpooled.net.site import control, dialling
from unpooled.net.site.channel import CONTROL, WINDOW, Broken
from unpooled.net.site.connection import CLOSE, OPEN, RELAY_HEADER, Connection, Direct, Tunnelled
from unpooled.net.site.relay import Relay
from unpooled.net.site.routes import Routes

_MOST_STRANGERS = 128  # connections that have not yet proved who they are
_CONNECTIONS_FOR_A_PEER = 4
_SECONDS_TO_GREET = 20.0
_SECONDS_BETWEEN_DIALS = 0.25
_SECONDS_BETWEEN_CHORES = 0.02


@dataclass(frozen=True)
class Directory:
    """What a site knows of the others before it connects."""

    name: str
    parties: Sequence[str]
    routes: Routes
    addresses: Mapping[str, str]
    listen: str | None
    certificates: Mapping[str, bytes]
    server_context: ssl.SSLContext
    client_context: ssl.SSLContext
    timeout: float


class Switchboard:
    def __init__(
        self,
        directory: Directory,
        hello: control.Hello,
        on_control: Callable[[Connection, control.Control], None],
        on_gone: Callable[[Connection], None],
    ) -> None:
        self.directory, self.hello = directory, hello
        self._on_control, self._on_gone = on_control, on_gone
        self.connections: list[Connection] = []
        self.problems: dict[str, str] = {}  # why each peer is not connected
        self.relay = Relay(directory.parties, directory.routes.relayed, self.newest)
        self.heartbeat = min(1.0, directory.timeout / 10)
        routes = directory.routes.to
        self.wanted = {peer for peer, route in routes.items() if route.dials}
        self._proxies = {
            peer: dialling.proxy_for(directory.addresses[peer])
            for peer in self.wanted
            if not routes[peer].via
        }
        self._next_dial = dict.fromkeys(self.wanted, 0.0)
        self._dialled: deque[tuple[str, socket.socket | OSError]] = deque()
        self._direct: dict[int, Direct] = {}
        self._poll, self._room = select.poll(), memoryview(bytearray(1 << 19))
        self._writing: set[int] = set()
        self._next_chores, self._sent_by_closed = 0.0, 0
        self._server = dialling.listen(directory.listen) if directory.listen else None
        if self._server:
            self._poll.register(self._server, select.POLLIN)

    @property
    def bytes_sent(self) -> int:
        """As handed to TCP: with TLS, heartbeats and what was relayed."""
        return self._sent_by_closed + sum(each.sent for each in self._direct.values())

    def newest(self, peer: str) -> Connection | None:
        """The latest greeted connection with a peer, and a probe only if there is no other."""
        found = [each for each in self.connections if each.peer == peer and each.hello]
        return max(
            reversed(found), key=lambda each: not (each.hello and each.hello.probe), default=None
        )

    def turn(self, seconds: float) -> bool:
        """Send, wait at most this long, and receive. Returns whether anything happened."""
        self.push_all()
        happened = self._poll.poll(1000 * seconds)
        for descriptor, mask in happened:
            if connection := self._direct.get(descriptor):
                if mask & ~select.POLLOUT:
                    self._receive(connection)
            elif self._server and descriptor == self._server.fileno():
                self._accept(self._server)
        if (now := time.monotonic()) >= self._next_chores:
            self._next_chores = now + _SECONDS_BETWEEN_CHORES
            self._chores(now)
        return bool(happened)

    def push_all(self) -> None:
        for connection in self.connections[::-1]:  # tunnels first, since they feed their carriers
            if self._writing or not (connection.flushed and connection.hello):
                self.push(connection)

    def push(self, connection: Connection) -> None:
        if connection.gone:
            return
        connection.push()
        direct = connection.carrier if isinstance(connection, Tunnelled) else connection
        if isinstance(direct, Direct) and bool(direct.backlog) != (
            direct.descriptor in self._writing
        ):
            self._writing ^= {direct.descriptor}
            self._poll.modify(
                direct.descriptor, select.POLLIN | select.POLLOUT * bool(direct.backlog)
            )

    def drop(self, connection: Connection, why: str) -> None:
        if connection.gone:
            return
        connection.gone = why
        self.connections.remove(connection)
        if isinstance(connection, Direct):
            self._poll.unregister(connection.descriptor)
            self._writing.discard(connection.descriptor)
            self._sent_by_closed += self._direct.pop(connection.descriptor).sent
        connection.channel.outbox.clear()
        connection.close()
        self.relay.forget(connection)
        if peer := connection.expected:
            self.problems[peer] = why
        self._on_gone(connection)
        for tunnel in self._tunnels(connection):
            self.drop(tunnel, f"was reached through '{connection.peer}', which {why}")

    def close(self) -> None:
        self.wanted = set()
        for connection in self.connections:
            connection.gone = "was disconnected"
            if isinstance(connection, Direct):
                connection.close()
        self.connections = []
        if self._server:
            self._server.close()

    def _tunnels(self, carrier: Connection) -> list[Tunnelled]:
        return [c for c in self.connections if isinstance(c, Tunnelled) and c.carrier is carrier]

    def _accept(self, server: socket.socket) -> None:
        with suppress(OSError):
            for _ in range(16):  # then back to the peers, however many more are calling
                end, (host, port, *_) = server.accept()
                strangers = [each for each in self.connections if not each.expected]
                if len(strangers) >= _MOST_STRANGERS:
                    self.drop(strangers[0], "was too slow to say who it is")
                routes = self.directory.routes.to
                callers = [peer for peer in routes if not (routes[peer].dials or routes[peer].via)]
                context, acceptable = self.directory.server_context, self._acceptable(*callers)
                self._add(Direct(context, acceptable, False, f"{host}:{port}", end))

    def _acceptable(self, *peers: str) -> dict[bytes, str]:
        return {self.directory.certificates[peer]: peer for peer in peers}

    def _add(self, connection: Connection) -> None:
        self.connections.append(connection)
        if isinstance(connection, Direct):
            self._direct[connection.descriptor] = connection
            self._poll.register(connection.descriptor, select.POLLIN)
        connection.say(self.hello)  # held back until the peer's certificate is accepted
        self.push(connection)

    def _receive(self, connection: Direct) -> None:
        try:
            count = connection.socket.recv_into(self._room)
        except BlockingIOError:
            return
        except OSError:
            count = 0
        if count:
            self._feed(connection, self._room[:count])
        else:
            self.drop(connection, "closed its connection")

    def _feed(self, connection: Connection, ciphertext: Bytes) -> None:
        connection.last_heard = time.monotonic()
        frames: list[tuple[int, bytes]] = []
        try:
            connection.channel.feed(ciphertext, frames)
            for kind, payload in frames:
                if connection.gone:
                    break
                message = control.decode(payload) if kind == CONTROL else None
                if isinstance(message, control.Hello) == bool(connection.hello):
                    raise Broken("did not greet once, and first")
                if message is None:
                    self._relayed(connection, payload)
                else:
                    self._on_control(connection, message)
                if isinstance(message, control.Hello):
                    self._limit(connection.peer)
        except Broken as error:
            connection.push()  # a TLS alert tells the other end why
            self.drop(connection, str(error))

    def _limit(self, peer: str) -> None:
        theirs = [each for each in self.connections if each.peer == peer]
        if len(theirs) > _CONNECTIONS_FOR_A_PEER:
            self.drop(theirs[1], "opened too many connections")  # the first may be in use

    def _relayed(self, carrier: Connection, payload: bytes) -> None:
        size, parties = RELAY_HEADER.size, self.directory.parties
        session, index, action, to_relay = RELAY_HEADER.unpack(payload[:size].ljust(size, b"\xff"))
        if index >= len(parties) or action > CLOSE or isinstance(carrier, Tunnelled):
            raise Broken("sent a malformed relay frame")
        if to_relay:
            self.relay.pass_on(carrier, session, index, action, payload[size:])
            return
        route, tunnels = self.directory.routes.to.get(parties[index]), self._tunnels(carrier)
        tunnel = next((each for each in tunnels if each.session == session), None)
        if action == OPEN:
            if tunnel or not route or route.via != carrier.peer or len(tunnels) > 4 * len(parties):
                raise Broken("offered a relay that the job does not provide")
            context, acceptable = self.directory.server_context, self._acceptable(parties[index])
            self._add(Tunnelled(context, acceptable, False, carrier, session, index))
        elif tunnel and action == CLOSE:
            self.drop(tunnel, f"is not connected to the relay '{carrier.peer}'")
        elif tunnel:
            self._feed(tunnel, payload[size:])

    def _chores(self, now: float) -> None:
        timeout, most_unsent = self.directory.timeout, 4 * WINDOW * len(self.directory.parties)
        for connection in list(self.connections):
            if not connection.hello and now - connection.opened > _SECONDS_TO_GREET:
                self.drop(connection, "did not complete its handshake")
            elif connection.hello and now - connection.last_heard > timeout:
                # A silent relay makes everyone behind it seem silent.
                carrier = connection.carrier if isinstance(connection, Tunnelled) else connection
                silent = carrier if now - carrier.last_heard > timeout / 2 else connection
                self.drop(silent, f"has been silent for {timeout:g} s")
            elif len(connection.channel.urgent) > most_unsent:
                self.drop(connection, "does not read what it is sent")
            elif now - connection.last_sent > self.heartbeat and not connection.channel.urgent:
                connection.channel.send_heartbeat()
        while self._dialled:
            self._adopt(*self._dialled.popleft(), now)
        busy = {connection.expected for connection in self.connections}
        for peer in self.wanted - busy:
            if now >= self._next_dial[peer]:
                self._dial(peer, now)

    def _dial(self, peer: str, now: float) -> None:
        directory = self.directory
        if via := directory.routes.to[peer].via:
            self._next_dial[peer] = now + _SECONDS_BETWEEN_DIALS
            if carrier := self.newest(via):
                ends = secrets.randbits(64), directory.parties.index(peer)
                self._add(
                    Tunnelled(
                        directory.client_context, self._acceptable(peer), True, carrier, *ends
                    )
                )
            return

        def connect() -> None:
            try:
                self._dialled.append(
                    (peer, dialling.dial(directory.addresses[peer], self._proxies[peer], 5))
                )
            except (OSError, UnicodeError) as error:
                self._dialled.append(
                    (peer, error if isinstance(error, OSError) else OSError(error))
                )

        self._next_dial[peer] = float("inf")  # until the attempt ends; looking up a name can block
        threading.Thread(target=connect, daemon=True).start()

    def _adopt(self, peer: str, result: socket.socket | OSError, now: float) -> None:
        self._next_dial[peer] = now + _SECONDS_BETWEEN_DIALS
        address = self.directory.addresses[peer]
        if isinstance(result, OSError):
            through = " through the proxy" if self._proxies[peer] else ""
            self.problems[peer] = (
                f"cannot be reached at {address}{through} ({result.strerror or result})"
            )
        else:
            self._add(
                Direct(self.directory.client_context, self._acceptable(peer), True, address, result)
            )
