"""Federated methods in the clear, each for one kind of difficulty."""

from unpooled.methods.base import Method

METHODS: tuple[type[Method], ...] = ()
