"""Horizontal federated methods: each composes an algorithm and an aggregation."""
