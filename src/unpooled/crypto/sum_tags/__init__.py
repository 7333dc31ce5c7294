"""Tags by which owners, who share a secret that the coordinator lacks, check a secure sum."""

from unpooled.crypto.sum_tags.base import Tag, Tags
from unpooled.crypto.sum_tags.mac import LinearMac
from unpooled.crypto.sum_tags.pairing import PairingTags

__all__ = ["LinearMac", "PairingTags", "Tag", "Tags"]
