"""Differentially private methods whose noise protects a sum."""

from unpooled.methods.base import Method

METHODS: tuple[type[Method], ...] = ()
