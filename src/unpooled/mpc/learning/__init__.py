"""Training and prediction on shares, for a module that was traced into a graph."""
