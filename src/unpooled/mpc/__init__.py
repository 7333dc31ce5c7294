"""Multi-party learning: `learning` over `fixed` over `protocols`."""
