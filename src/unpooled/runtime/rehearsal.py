"""The local engine: every party on this machine, with the real messages and cryptography."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from unpooled.methods.base import Private, Public, Result
from unpooled.net import Party, Progress
from unpooled.net.links import Links
from unpooled.net.memory import run_in_memory
from unpooled.net.meter import Meter
from unpooled.net.transcript import Transcript
from unpooled.runtime.processes import run_in_processes


class Rehearsal:
    """The first party leads, and its progress is the run's."""

    mode = "rehearsal"

    def __init__(self, parties: Sequence[str], transcripts: Path | None = None) -> None:
        self.hosted = parties
        self.meters = {name: Meter() for name in parties}
        self.on_progress: Callable[[Progress], None] = lambda progress: None
        self._transcripts = transcripts

    def run(
        self, program: Callable[[Party], Result], outages: Collection[tuple[str, str]] = ()
    ) -> dict[str, Result]:
        def play(name: str, links: Links) -> Result:
            return program(self._party(name, links))

        return run_in_memory({name: partial(play, name) for name in self.hosted}, outages)

    def run_apart(
        self,
        program: Callable[[Party, Public, Private | None], Result],
        public: Public,
        private: Mapping[str, Private],
        computing: Sequence[str],
    ) -> dict[str, Result]:
        return run_in_processes(program, public, private, self.hosted, computing, self._party)

    def _party(self, name: str, links: Links) -> Party:
        transcript = Transcript(self._transcripts / name) if self._transcripts else None
        party = Party(name, links, self.meters[name], transcript)
        if name == self.hosted[0]:
            party.announce = self.on_progress
        return party
