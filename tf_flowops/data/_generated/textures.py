"""The bank of texture tiles, made once on the host."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tf_flowops import io
from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_frames
from tf_flowops._core.files import PathLike
from tf_flowops.data._folders import image_files
from tf_flowops.extras import import_tool

# The pictures inside scikit-image that it documents as CC0, public domain or free of copyright.
_FREE_PHOTOGRAPHS = (
    "astronaut",
    "brick",
    "camera",
    "chelsea",
    "coffee",
    "coins",
    "grass",
    "gravel",
    "immunohistochemistry",
    "rocket",
    "text",
    "hubble_deep_field",
)
# Beyond this, float32 positions in the stacked tiles are coarser than 1/128 of a texel.
_MOST_TILES = 256


def texture_bank(
    photographs: bool | PathLike = True, *, count: int = 64, size: int = 512, seed: int = 0
) -> np.ndarray:
    """`count` RGB tiles [count, size, size, 3] for a generator to paint with.

    They are fractal noise, regular patterns, dead leaves, particles, photographs, and collages.
    `photographs` is a folder of your own, True for those that scikit-image ships under CC0 or in
    the public domain, or False for none.
    """
    if not 1 <= count <= _MOST_TILES or not 16 <= size <= 1024:
        raise ValueError(
            f"count must be 1 to {_MOST_TILES} and size 16 to 1024, got {count} and {size}"
        )
    rng = np.random.default_rng(seed)
    pictures = _photographs(rng, photographs, -(-3 * count // 8))
    makers = itertools.cycle((_dead_leaves, _fractal_noise, _pattern))
    made = itertools.chain(
        (_crop(rng, picture, size) for picture in pictures),
        (_particles(rng, size) for _ in range(count // 32)),
        (make(rng, size) for make in makers),
    )
    tiles = np.empty((count, size, size, 3), np.float32)
    fills, collages = np.split(tiles, [count - count // 4])
    for tile in fills:
        tile[:] = next(made)
    for tile in collages:
        tile[:] = _dead_leaves(rng, size, list(fills))
    return tiles.clip(0, 1, out=tiles)


def as_tiles(textures: TensorLike | None) -> np.ndarray:
    """A generator's argument, as float32."""
    tiles = texture_bank() if textures is None else as_frames(textures, "textures").numpy()
    if tiles.ndim != 4 or tiles.shape[2:] != (tiles.shape[1], 3) or tiles[..., 1:, :].size == 0:
        raise ValueError(f"textures must have shape [T, S, S, 3], got {tiles.shape}")
    return tiles


def levelled(tile: np.ndarray) -> np.ndarray:
    """A tile with a mean of 0, and a contrast like that of any other."""
    pixels = tile.reshape(-1, 3)
    centred = pixels - np.full(len(pixels), 1 / len(pixels), np.float32) @ pixels
    brightness = centred @ np.full(3, 1 / 3, np.float32)
    return (centred * (0.2 / (brightness.std() + 0.05))).reshape(tile.shape)


def _photographs(
    rng: np.random.Generator, source: bool | PathLike, count: int
) -> Iterator[np.ndarray]:
    if isinstance(source, bool):
        pictures = map(_free_photograph, _FREE_PHOTOGRAPHS)
        yield from itertools.islice(itertools.cycle(pictures), count if source else 0)
        return
    files = image_files(source)
    if not files:
        raise FileNotFoundError(f"{source} holds no picture ({', '.join(io.IMAGE_EXTENSIONS)})")
    for index in np.resize(rng.permutation(len(files)), count):
        yield io.read_image(files[index])


def _free_photograph(name: str) -> np.ndarray:
    picture = getattr(import_tool("skimage.data", "Painting with photographs"), name)()
    return np.broadcast_to(np.atleast_3d(picture), (*picture.shape[:2], 3)) / np.float32(255)


def _crop(rng: np.random.Generator, picture: np.ndarray, size: int) -> np.ndarray:
    """A random square of `picture`, which is shrunk if it is large and mirrored if it is small."""
    shrink = min(picture.shape[:2]) / (size * rng.uniform(0.6, 1.6))
    if shrink > 1:
        extents = [round(extent / shrink) for extent in picture.shape[:2]]
        with tf.device("/CPU:0"):
            picture = tf.image.resize(picture, extents, antialias=True).numpy()
    missing = [(0, max(size - extent, 0)) for extent in picture.shape[:2]]
    picture = np.pad(picture, [*missing, (0, 0)], mode="symmetric")
    top, left = (rng.integers(extent - size + 1) for extent in picture.shape[:2])
    return picture[top : top + size, left : left + size]


def _colours(rng: np.random.Generator, count: int) -> np.ndarray:
    """Colours that differ more in brightness than in hue, as those of real scenes do."""
    return rng.uniform(0.1, 0.9, (count, 1)) + rng.normal(0, rng.uniform(0.02, 0.15), (count, 3))


def _noise(rng: np.random.Generator, size: int, slope: float, stretch: float = 1) -> np.ndarray:
    """Noise of deviation 1, whose amplitude falls as frequency^-slope."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None] * stretch, np.fft.rfftfreq(size))
    spectrum = np.fft.rfft2(rng.standard_normal((size, size))) * (frequency + 3 / size) ** -slope
    field = np.fft.irfft2(spectrum, (size, size))
    return (field - field.mean()) / field.std()


def _fractal_noise(rng: np.random.Generator, size: int) -> np.ndarray:
    """Clouds, rock, marble or fur."""
    field = _noise(rng, size, rng.uniform(0.9, 1.9), stretch=rng.choice([1, 1, 3, 8]))
    ramp = _colours(rng, 6)
    tile = np.dstack([np.interp(field, np.linspace(-2.5, 2.5, 6), part) for part in ramp.T])
    return tile + rng.uniform(0, 0.1) * _noise(rng, size, rng.uniform(0.6, 1.2))[..., None]


def _particles(rng: np.random.Generator, size: int) -> np.ndarray:
    """Bright specks on black, as in a seeded fluid."""
    specks = rng.random((size, size)) * (rng.random((size, size)) < rng.uniform(0.01, 0.06))
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    spectrum = np.fft.rfft2(specks) * np.exp(-2 * (np.pi * rng.uniform(0.6, 1.2) * frequency) ** 2)
    return np.dstack([5 * np.fft.irfft2(spectrum, (size, size))] * 3)


def _pattern(rng: np.random.Generator, size: int) -> np.ndarray:
    """Stripes, weave or rows of windows: repeats, which only their context tells apart."""
    periods = np.exp(rng.uniform(np.log(7), np.log(70), 2))
    down, across = (np.arange(size) / period for period in periods)
    rows, columns = (
        np.clip((abs(phase % 1 - 0.5) - rng.uniform(0.05, 0.3)) * period / 1.5 + 0.5, 0, 1)
        for phase, period in zip((down, across), periods, strict=True)
    )
    cells = rng.uniform(rng.uniform(0, 1), 1, (size, size))[down.astype(int)][:, across.astype(int)]
    cover = cells * rows[:, None] * columns if rng.random() < 0.7 else rows[:, None] * cells[:, :1]
    ground, ink = _colours(rng, 2)
    dirt = rng.uniform(0.01, 0.08) * _noise(rng, size, 1.3)
    return ground + cover[..., None] * (ink - ground) + dirt[..., None]


def _dead_leaves(
    rng: np.random.Generator, size: int, fills: list[np.ndarray] | None = None
) -> np.ndarray:
    """Overlapping ellipses and boxes of all sizes, plain or cut from `fills`."""
    count = 120 if fills else round(size**2 * rng.uniform(0.002, 0.008)) + 1
    # The area that each octave of sizes covers is about the same.
    smallest = size / 20 if fills else rng.uniform(2, 5)
    radii = np.minimum(smallest / np.sqrt(rng.uniform(1e-4, 1, count)), size / 3)
    tile = np.array(
        fills[rng.integers(len(fills))] if fills else np.full((size, size, 3), 0.5), "f"
    )
    is_box = rng.random(count) < rng.random()
    angles = rng.uniform(0, 2 * np.pi, count) * (rng.random() >= 0.3)
    aspects = rng.uniform(rng.uniform(0.1, 0.7), 1, count)
    # Python's own numbers are quicker in this loop, and keep the arrays float32.
    shapes = np.stack([np.sort(radii)[::-1], np.cos(angles), np.sin(angles), aspects, is_box], 1)
    centres, steps = rng.integers(size, size=(count, 2)).tolist(), np.arange(size, dtype="f")
    leaves = zip(shapes.tolist(), centres, _colours(rng, count).astype("f"), strict=True)
    for (radius, cos, sin, aspect, box), centre, colour in leaves:
        reaches = (radius * (abs(u) + aspect * abs(v)) for u, v in ((sin, cos), (cos, sin)))
        rows, columns = (
            slice(max(middle - int(reach) - 2, 0), middle + int(reach) + 3)
            for middle, reach in zip(centre, reaches, strict=True)
        )
        y, x = steps[rows, None, None] - centre[0], steps[columns, None] - centre[1]
        along, across = aspect * (cos * x - sin * y), sin * x + cos * y
        length = np.maximum(abs(along), abs(across)) if box else np.sqrt(along**2 + across**2)
        if fills:
            fill = fills[rng.integers(len(fills))]
            top, left = rng.integers(size - len(y) + 1), rng.integers(size - len(x) + 1)
            colour = fill[top : top + len(y), left : left + len(x)] + 0.4 * (colour - 0.5)
        window = tile[rows, columns]
        window += (aspect * radius + 0.5 - length).clip(0, 1) * (colour - window)
    return tile
