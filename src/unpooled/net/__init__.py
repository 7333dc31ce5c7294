"""A party, the messages that it exchanges, and the links that carry them."""

from unpooled.net.codec import Array, AtMost, Expect, like
from unpooled.net.lockstep import Lockstep
from unpooled.net.party import Party, Progress
from unpooled.net.roles import lead_and_follow

__all__ = ["Array", "AtMost", "Expect", "Lockstep", "Party", "Progress", "lead_and_follow", "like"]
