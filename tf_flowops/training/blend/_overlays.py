"""What stays fixed over a moving picture: captions, logos and black bars."""

import string
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_LETTERS = list(string.ascii_lowercase * 2 + string.ascii_uppercase + string.digits + " " * 16)


def overlay(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """One at random, as uint8 [H, W, 4] whose colours are multiplied by their opacity."""
    picture = Image.new("RGBA", size[::-1])
    for draw in [_bars] * (rng.random() < 0.3) + [_logo] * rng.integers(3) + [_caption] * 2:
        layer = Image.new("RGBA", (2 * picture.width, 2 * picture.height))
        draw(rng, ImageDraw.Draw(layer), np.array(layer.size))
        picture.alpha_composite(layer.reduce(2))
    return np.asarray(picture.convert("RGBa"))


def _bars(rng: np.random.Generator, pen: ImageDraw.ImageDraw, extent: np.ndarray) -> None:
    inset = np.eye(2)[rng.integers(2)] * extent * rng.uniform(0.01, 0.2)
    pen.rectangle([0, 0, *extent], "black" if rng.random() < 0.8 else _colour(rng))
    pen.rectangle([*inset, *(extent - inset)], (0, 0, 0, 0))


def _logo(rng: np.random.Generator, pen: ImageDraw.ImageDraw, extent: np.ndarray) -> None:
    centre, reach = rng.random(2) * extent, rng.uniform(0.02, 0.15) * extent.min()
    for _ in range(rng.integers(1, 4)):
        corners = centre + reach * rng.uniform(-1, 1, (5, 2))
        box, colour = [*corners.min(0), *corners.max(0)], _colour(rng)
        look: dict[str, Any] = {"outline": colour, "width": int(rng.integers(2, 9))}
        look |= {"fill": colour} if rng.random() < 0.5 else {}
        shape, where = [(pen.polygon, [*corners.flat]), (pen.ellipse, box)][rng.integers(2)]
        shape(where, **look)


def _caption(rng: np.random.Generator, pen: ImageDraw.ImageDraw, extent: np.ndarray) -> None:
    height = 18 * 6 ** rng.random() ** 1.5
    lines = ["".join(rng.choice(_LETTERS, rng.integers(3, 36))) for _ in range(rng.integers(1, 3))]
    text: dict[str, Any] = {
        "xy": tuple(rng.random(2) * extent),
        "text": "\n".join(lines),
        "anchor": "mm",
    }
    text["font"], colour = ImageFont.load_default(height), _colour(rng)
    if rng.random() < 0.2:
        pen.rectangle(pen.textbbox(**text, stroke_width=6), (0, 0, 0, int(rng.integers(100, 256))))
    edge = "black" if rng.random() < 0.6 else colour  # an outline, or bold letters
    stroke = round(height * rng.uniform(0, 0.1 if edge == "black" else 0.04))
    pen.text(**text, fill=colour, stroke_width=stroke, stroke_fill=edge)


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    colour = rng.integers(256, size=3) if rng.random() < 0.5 else [rng.integers(200, 256)] * 3
    return (*map(int, colour), 255 if rng.random() < 0.8 else int(rng.integers(100, 256)))
