"""Each algorithm is an owner's half and a coordinator's half, in one file."""
