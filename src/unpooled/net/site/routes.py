"""Who dials whom, and through which relay. Every site works this out alike from the job."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from unpooled.errors import JobError


@dataclass(frozen=True)
class Route:
    dials: bool  # whether this site opens the connection
    via: str | None = None


@dataclass(frozen=True)
class Routes:
    partners: list[str]  # those with whom this party exchanges messages
    to: dict[str, Route]  # the partners, this site's relay, and those for whom it relays
    relayed: set[frozenset[str]]


def plan_routes(
    name: str,
    parties: Sequence[str],
    pairs: Iterable[tuple[str, str]],
    addresses: Mapping[str, str],
) -> Routes:
    """The later of two parties dials the earlier, unless only the later can be dialled."""
    relay = next((party for party in parties if party in addresses), None)
    if relay is None:
        raise JobError(
            'No party has an address, so none can be reached. Give one: address = "host:port".'
        )
    place = {party: number for number, party in enumerate(parties)}

    def route(peer: str) -> Route:
        if (name in addresses) != (peer in addresses):
            return Route(dials=peer in addresses)
        return Route(place[name] > place[peer], None if peer in addresses else relay)

    talking = {frozenset(pair) for pair in pairs if pair[0] != pair[1]}
    partners = [peer for peer in parties if frozenset([name, peer]) in talking]
    hidden = {pair for pair in talking if pair.isdisjoint(addresses)}
    clients = {party for pair in hidden for party in pair}
    others = clients if name == relay else {relay} if name in clients else set()
    to = {peer: route(peer) for peer in parties if peer in partners or peer in others}
    return Routes(partners, to, hidden if name == relay else set())
