"""A site's links, as its party uses them."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from unpooled.errors import Error, PartyError, PeerGone
from unpooled.net.codec import Bytes
from unpooled.net.links import Links
from unpooled.net.site import control
from unpooled.net.site.connection import Connection, Direct, Tunnelled
from unpooled.net.site.operator import TICK, Operator

_TIMEOUTS_FOR_THE_LAST = 16


class SiteLinks(Operator, Links):
    def send(self, peer: str, step: str, pieces: Sequence[Bytes]) -> None:
        with self:
            connection = self.members.admitted.get(peer)
            if connection and not connection.gone:  # a loss shows when the reply is due
                connection.channel.queue(pieces)
                self.board.push(connection)

    def read(self, peer: str, count: int) -> Bytes:
        connection = self.members.admitted.get(peer)
        if connection is None:
            raise PeerGone(peer, "has not joined")
        room = memoryview(bytearray(count)) if count < 4096 else np.empty(count, np.uint8).data
        channel, filled = connection.channel, 0
        with self:
            while (filled := filled + channel.take(room[filled:])) < count:
                self._wait(lambda: channel.inbox or connection.gone or connection.heard_bye)
                if not channel.inbox:
                    raise self.members.failure or PeerGone(peer, connection.gone or "has left")
            if channel.urgent:
                self.board.push(connection)
        return room

    def first_to_speak(self, peers: Sequence[str]) -> str:
        def readable() -> list[str]:
            # The party's own other role has no connection, and never keeps it waiting.
            found = ((peer, self.members.admitted.get(peer)) for peer in peers)
            return [peer for peer, c in found if not c or c.channel.inbox or c.gone or c.heard_bye]

        with self:
            self._turn(0)
            self._wait(readable)
            return readable()[0]

    def read_some(self, peer: str, room: memoryview) -> int:
        if (connection := self.members.admitted.get(peer)) is None:
            raise PeerGone(peer, "has not joined")
        with self:
            count = connection.channel.take(room)
            if not count and (connection.gone or connection.heard_bye):
                raise PeerGone(peer, connection.gone or "has left")
            if connection.channel.urgent:
                self.board.push(connection)
        return count

    def wait_for_any(self, peers: Sequence[str], seconds: float) -> None:
        until, found = time.monotonic() + seconds, list(map(self.members.admitted.get, peers))
        with self:
            self._wait(
                lambda: (
                    any(not c or c.channel.inbox or c.gone or c.heard_bye for c in found)
                    or time.monotonic() >= until
                )
            )

    def flush(self) -> None:
        with self:
            self._outwait(self._unflushed)

    def flush_within(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        with self:
            self._wait(lambda: not self._unflushed() or time.monotonic() >= until)

    def distrust(self) -> None:
        with self:
            if self.members.failure:  # it has stopped already, and must not say that it waits
                raise self.members.failure
            self.outlive(self.board.directory.routes.to)
            self.members.distrustful = True

    def _unflushed(self) -> list[Connection]:
        admitted = self.members.admitted.values()
        return [c for c in admitted if not (c.flushed or c.gone or c.heard_bye)]

    def _outwait(self, awaited: Callable[[], Sequence[Connection]]) -> None:
        """Wait until none is awaited. One that is distrusted cannot hold out alone for ever."""
        if not self.members.distrustful:
            self._wait(lambda: not awaited())
            return
        self._wait(lambda: len(awaited()) < 2)
        until = time.monotonic() + _TIMEOUTS_FOR_THE_LAST * self.board.directory.timeout
        self._wait(lambda: not awaited() or time.monotonic() > until)
        for connection in awaited():
            self.board.drop(connection, "kept this site waiting")

    def drop(self, peer: str) -> None:
        with self:
            self.board.wanted.discard(peer)
            if connection := self.members.admitted.get(peer):
                self.board.drop(connection, "has been left out")
                connection.channel.forget_unread()

    def gather_partners(
        self, seconds: float, dispensable: Collection[str], spare: int
    ) -> list[str]:
        """Say that this party is ready, and wait for its partners. Returns those left behind.

        They have `seconds` from the start to connect, and then any time to get ready. At most
        `spare` of the dispensable ones may stay away.
        """

        def absent() -> list[str]:
            found = {peer: self.board.newest(peer) for peer in self.partners}
            return [peer for peer, c in found.items() if not c or not c.hello or c.hello.probe]

        def tolerable(peers: list[str]) -> bool:
            return len(peers) <= spare and all(peer in dispensable for peer in peers)

        def settled() -> bool:
            away, late = absent(), time.monotonic() > self._opened + seconds
            waiting = [peer for peer in self.partners if not self._ready_from(peer)]
            return not waiting or (late and (waiting == away or not tolerable(away)))

        with self:
            self._ready = True
            self._turn(0)
            self._wait(settled)
            if not tolerable(away := absent()):
                raise PartyError(" ".join(self._absence(peer, seconds) for peer in away))
            self._admit()
            self.members.running = True
            self.board.push_all()
        return away

    def admit_newcomers(self) -> list[str]:
        """Owners that have connected late, or again, and are ready."""
        with self:
            self._turn(0)
            return self._admit()

    def dismiss(self, peer: str) -> None:
        self.flush()
        with self:
            self.board.drop(self.members.admitted.pop(peer), "was not admitted")

    def carry_on_without(self, peers: Collection[str]) -> None:
        self.members.optional = set(peers)

    def outlive(self, peers: Collection[str]) -> None:
        """The same, where all who depend on a peer meet it, and so need no notice of its loss."""
        self.members.optional, self.members.optional_meet_all = set(peers), True

    def probe(self, seconds: float) -> dict[str, str | None]:
        """For each peer, what is wrong with the connection, if anything."""
        peers, members = self.board.directory.routes.to, self.members
        with self:
            self._wait(
                lambda: (
                    set(peers) <= members.seen | set(members.mismatches)
                    or time.monotonic() > self._opened + seconds
                )
            )
        return {
            peer: f"Party '{peer}' {members.mismatches[peer]}."
            if peer in members.mismatches
            else None
            if peer in members.seen
            else self._absence(peer, seconds)
            for peer in peers
        }

    def finish(self) -> None:
        """Leave once all data has gone, and stay until those who rely on this relay are done."""
        board, members = self.board, self.members
        with suppress(Error):  # whatever fails now, this party's work is complete
            self.flush()
            with self:
                board.wanted = set()
                late = control.Abort(members.name, "PartyError", "The run has already finished.")
                for kind in Tunnelled, Direct:
                    staying = []
                    for each in [c for c in board.connections if isinstance(c, kind) and c.hello]:
                        unwanted = (
                            each.peer in self.partners and each not in members.admitted.values()
                        )
                        each.say(late if unwanted and not board.hello.probe else control.Bye())
                        if each.hello and each.hello.probe == board.hello.probe:
                            staying.append(each)
                    self._outwait(partial(_still_there, staying))
        self._close(0.3)

    def abort(self, kind: str, text: str, linger: float, wait: float) -> None:
        """Tell every peer why this party stops. Those still within the `wait` get `linger` more."""
        members = self.members
        with suppress(BaseException), self:
            members.fail(PartyError(text), control.Abort(members.name, kind, text[:4000]))
            until = min(time.monotonic() + linger * (not members.running), self._opened + wait)
            self._turn(0)
            while not members.informed >= set(self.board.directory.routes.to):
                if time.monotonic() > until or self._interruption:
                    break
                self._turn(TICK)
        self._close(1.0)

    def _ready_from(self, peer: str) -> Connection | None:
        connection = self.board.newest(peer)
        return connection if connection and connection.ready else None

    def _admit(self) -> list[str]:
        admitted, joined = self.members.admitted, []
        for peer in self.partners:
            connection, old = self._ready_from(peer), admitted.get(peer)
            if connection and connection is not old:
                admitted[peer] = connection
                joined.append(peer)
                if old:
                    self.board.drop(old, "has connected again")
        return joined

    def _absence(self, peer: str, seconds: float) -> str:
        why = self.board.problems.get(peer)
        return f"Party '{peer}' did not join within {seconds:g} s" + (
            f": it {why}." if why else "."
        )


def _still_there(connections: Sequence[Connection]) -> list[Connection]:
    return [each for each in connections if not (each.gone or each.heard_bye)]
