"""How good the in-between frames, the tracks and the steadied clips are."""
