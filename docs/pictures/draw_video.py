"""Draws the picture in video.md, by running its commands on a short clip."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from tf_flowops import cli, io

WIDTH, HEIGHT, GAP, CAPTION = 400, 264, 8, 26


def frame(number: int) -> np.ndarray:
    """The camera pans over one photograph, while a disc cut from another turns and rises."""
    left, top = 120 - 6 * number, 50 - 3 * number
    scene = Image.fromarray(skimage.data.coffee()).crop((left, top, left + WIDTH, top + HEIGHT))
    cat = Image.fromarray(skimage.data.chelsea()).crop((90, 10, 370, 290)).resize((130, 130))
    disc = Image.new("L", cat.size)
    ImageDraw.Draw(disc).ellipse((2, 2, 127, 127), 255)
    cat = cat.rotate(7 * number, Image.Resampling.BICUBIC)
    scene.paste(cat, (245 - 10 * number, 110 - 9 * number), disc)
    return np.asarray(scene)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        clip, flow, double = (f"{folder}/{name}.mp4" for name in ("clip", "flow", "double"))
        io.write_video(clip, map(frame, range(3)), quality=95)
        for words in (["estimate", clip, "-p", flow], ["interpolate", clip, "-o", double]):
            with contextlib.suppress(SystemExit):
                cli.main([*words, "--quality", "95"])
        given, made, _ = list(io.read_video(double))[:3]
        panels = {"a frame": given, "its flow": next(io.read_video(flow)), "half a frame on": made}
    sheet = Image.new("RGB", (3 * WIDTH + 2 * GAP, HEIGHT + CAPTION), "white")
    for index, (caption, panel) in enumerate(panels.items()):
        left = index * (WIDTH + GAP)
        sheet.paste(Image.fromarray(np.uint8(255 * panel + 0.5)), (left, 0))
        place, font = (left + WIDTH / 2, HEIGHT + CAPTION / 2), ImageFont.load_default(16)
        ImageDraw.Draw(sheet).text(place, caption, "black", font, "mm")
    sheet.save(Path(__file__).with_name("video.jpg"), quality=88)


if __name__ == "__main__":
    main()
