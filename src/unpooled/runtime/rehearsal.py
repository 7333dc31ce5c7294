"""The local engine: every party on this machine, with the real messages and cryptography."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from unpooled.methods.base import Private, Public, Result
from unpooled.net import Party
from unpooled.net.links import Links
from unpooled.net.memory import run_in_memory
from unpooled.runtime.cluster import RayPool
from unpooled.runtime.host import Host
from unpooled.runtime.processes import run_in_processes


class Rehearsal(Host):
    """The first party leads, and its progress is the run's."""

    pool: RayPool | None = None

    def run(
        self, program: Callable[[Party], Result], outages: Collection[tuple[str, str]] = ()
    ) -> dict[str, Result]:
        def play(name: str, links: Links) -> Result:
            return program(self.party(name, links))

        programs = {name: partial(play, name) for name in self.hosted}
        return run_in_memory(programs, outages, self.pool.workers if self.pool else None, self.pool)

    def run_apart(
        self,
        program: Callable[[Party, Public, Private | None], Result],
        public: Public,
        private: Mapping[str, Private],
        computing: Sequence[str],
    ) -> dict[str, Result]:
        return run_in_processes(program, public, private, self.hosted, computing, self.party)
