"""Differential privacy: secret randomness, exact noise, accounting, and a site's ledger."""
