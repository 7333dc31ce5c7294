"""Federated learning: owners train locally, and a coordinator combines their updates."""
