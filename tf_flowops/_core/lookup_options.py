"""The limits of a correlation pyramid's options, shared by the op, its layers and its twin."""

from tf_flowops._core.arguments import Pair, Spatial, integer, pair


def checked_levels(levels: int) -> int:
    return integer("levels", levels, 1, 16)


def checked_radius(radius: Spatial) -> Pair:
    return pair("radius", radius, 0, 256)


def checked_pool(pool: Spatial) -> Pair:
    return pair("pool", pool, 1, 2)
