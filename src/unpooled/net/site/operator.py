"""Who turns a site's switchboard, and when.

The party's own thread turns it while it waits, so no message is handed between threads. A second
thread turns it while the party computes, to keep up heartbeats and relaying.
"""

import os
import threading
import time
from collections.abc import Callable

from unpooled.errors import PartyError
from unpooled.net.links import POLLING_SECONDS
from unpooled.net.site import control
from unpooled.net.site.membership import Membership, OnEvent
from unpooled.net.site.switchboard import Directory, Switchboard

TICK = 0.02
_SECONDS_TO_NOTICE = 2.0  # before a party that is busy computing is interrupted by a failure


class Operator:
    def __init__(self, directory: Directory, hello: control.Hello, on_event: OnEvent) -> None:
        self.members = Membership(directory.name, hello, on_event)
        self.board = Switchboard(directory, hello, self.members.on_control, self.members.on_gone)
        self.partners = directory.routes.partners
        self.on_unnoticed_failure: Callable[[], None] = lambda: None
        self.tells_losses = True  # whether peers hear of those that this party goes on without
        self._opened = self._last_turn = time.monotonic()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._turning = False  # whether the party's own thread holds, or waits for, the lock
        self._interruption: BaseException | None = None
        self._ready = False
        self._losses_told = 0
        self._keeper = threading.Thread(target=self._keep_alive, daemon=True)
        self._keeper.start()

    def __enter__(self) -> None:
        """Hold the switchboard on the party's own thread."""
        self._turning = True
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._last_turn = time.monotonic()
        self._lock.release()
        self._turning = False
        if interruption := self._interruption:
            self._interruption = None
            raise interruption

    def interrupt(self, error: BaseException) -> None:
        """For signal handlers: raise, but never in the middle of a TLS record."""
        if not self._turning:
            raise error
        self._interruption = error

    def _close(self, seconds: float) -> None:
        """Closing a socket with unread bytes resets it, which can destroy the last words sent."""
        self._closed.set()
        self._keeper.join()
        board, until = self.board, time.monotonic() + seconds
        board.wanted = set()
        while time.monotonic() < until and any(
            each.hello and not (each.heard_bye and each.flushed) for each in board.connections
        ):
            board.turn(TICK)
        board.push_all()
        board.close()

    def _wait(self, done: Callable[[], object]) -> None:
        polling_until = time.perf_counter() + POLLING_SECONDS
        while not done():
            if self._interruption or self.members.failure:
                raise self.members.failure or PartyError("Interrupted.")
            if time.perf_counter() > polling_until:
                self._turn(TICK)
            elif not self._turn(0):
                os.sched_yield()
                continue
            self.board.push_all()

    def _turn(self, seconds: float) -> bool:
        happened, members = self.board.turn(seconds), self.members
        for connection in self.board.connections:
            if not connection.hello or connection.said_abort:
                continue
            if members.abort:
                connection.said_abort = True
                connection.channel.outbox.clear()
                connection.say(members.abort)
                members.informed.add(connection.peer)
            elif self._ready and not connection.said_ready:
                connection.said_ready = True
                connection.say(control.Ready())
        tells = self.tells_losses and not members.optional_meet_all
        while tells and self._losses_told < len(members.losses):
            for connection in members.admitted.values():
                connection.say(control.Notice(members.losses[self._losses_told]))
            self._losses_told += 1
        return happened

    def _keep_alive(self) -> None:
        failed_at, pause = None, TICK
        while not self._closed.wait(pause):
            pause = TICK / 4 if self.board.relay.busy else TICK
            idle = not self._turning and time.monotonic() - self._last_turn > pause
            if idle and self._lock.acquire(blocking=False):
                try:
                    pause *= not self._turn(0)
                    self.board.push_all()
                finally:
                    self._lock.release()
            if self.members.failure:
                failed_at = failed_at or time.monotonic()
                if time.monotonic() - failed_at > _SECONDS_TO_NOTICE:
                    failed_at = float("inf")
                    self.on_unnoticed_failure()
