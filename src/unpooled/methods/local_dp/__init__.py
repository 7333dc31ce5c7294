"""Differentially private methods in which each owner randomises its own report."""

from unpooled.methods.base import Method

METHODS: tuple[type[Method], ...] = ()
