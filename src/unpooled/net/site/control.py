"""What sites say to each other about the connection itself."""

from typing import Annotated, TypeAlias

import msgspec

from unpooled.errors import listing
from unpooled.job.terms import differences
from unpooled.net.site.channel import Broken

PROTOCOL_VERSION = 1

_Text: TypeAlias = Annotated[str, msgspec.Meta(max_length=4000)]


class Hello(msgspec.Struct, tag=True):
    """The first frame each way. Later versions must keep `version`, so that they can be told."""

    version: int
    terms: dict[str, str] = {}  # the job, key by key, without what is local to a site
    probe: bool = False  # only checking the connection


class Ready(msgspec.Struct, tag=True):
    """The sender has read its data, and its policy allows the job."""


class Notice(msgspec.Struct, tag=True):
    """Something that all operators should hear, though the run goes on."""

    text: _Text


class Abort(msgspec.Struct, tag=True):
    """`origin` has stopped. The text never holds values from its data."""

    origin: _Text
    kind: _Text
    text: _Text


class Bye(msgspec.Struct, tag=True):
    """The sender has finished, and has sent all its data."""


Control: TypeAlias = Hello | Ready | Notice | Abort | Bye
encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Control).decode


def decode(payload: bytes) -> Control:
    try:
        message: Control = _decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Broken("sent a control message that this version cannot read") from None
    return message


def disagreement(ours: Hello, theirs: Hello) -> str | None:
    """Words that complete "Party 'x' ...", if it cannot take part with us."""
    if theirs.version != ours.version:
        return f"speaks protocol version {theirs.version}, and this site version {ours.version}"
    # A probe may test its connection to a party that is running any command.
    same = {"command": ""} if ours.probe or theirs.probe else {}
    found = differences(ours.terms | same, theirs.terms | same, "here", "there")
    return f"has a different job: {listing(found, 5)}" if found else None
