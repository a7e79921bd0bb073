"""Draws the pictures of the task pages, by running their commands. Arguments choose some."""

import os
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import skimage.data
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFont

from benchmarks.accuracy import specimens
from benchmarks.clips import scenes
from tf_flowops import backward_warp, cli, data, geometry, interpolation, io, models, viz

WIDTH, HEIGHT, GAP, CAPTION = 400, 264, 8, 26
UNSEEN_SEED = 2027
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

# Captions with their pictures, which are RGB floats.
Row = list[tuple[str, Any]]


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


def run(command: str) -> None:
    try:
        cli.main(command.split())
    except SystemExit as end:
        if end.code:
            raise


def two_images() -> list[Row]:
    io.write_image("a.png", frame(0))
    io.write_image("b.png", frame(1))
    run("estimate a.png b.png -p flow.png --occlusion hidden.png --uncertainty error.npy")
    first, second, flow, hidden = (io.read_image(f"{n}.png") for n in ("a", "b", "flow", "hidden"))
    wheel = np.ones_like(first)
    wheel[32:-32, 100:-100] = viz.flow_legend(200)
    error = np.dstack([np.load("error.npy").clip(0, 3) / 3] * 3)
    return [
        [("a.png", first), ("b.png", second), ("the pixels of a.png that become hidden", hidden)],
        [("the flow", flow), ("its colours", wheel), ("the expected error (white is 3 px)", error)],
    ]


def video() -> list[Row]:
    io.write_video("clip.mp4", map(frame, range(3)), quality=95)
    run("estimate clip.mp4 -p flow.mp4 --quality 95")
    run("interpolate clip.mp4 -o double.mp4 --quality 95")
    given, made = list(io.read_video("double.mp4"))[:2]
    flow = next(io.read_video("flow.mp4"))
    return [[("a frame", given), ("its flow", flow), ("half a frame on", made)]]


def slow_motion() -> list[Row]:
    def captioned(number: int) -> np.ndarray:
        picture = Image.fromarray(frame(number))
        look: Any = {"font": ImageFont.load_default(22), "stroke_width": 2, "stroke_fill": "black"}
        ImageDraw.Draw(picture).text((200, 235), "A caption that stays", anchor="mm", **look)
        return np.asarray(picture, "f") / 255

    first, second = captioned(0), captioned(4)
    io.write_image("a.png", first)
    io.write_image("b.png", second)
    run("interpolate a.png b.png -o middle.png")
    (flows,) = models.Estimator().stream([first, second], backward=True)
    pair = (np.array([each]) for each in (first, second, flows.forward, flows.backward))
    return [
        [
            ("two frames", (first + second) / 2),
            ("interpolation.interpolate", interpolation.interpolate(*pair)[0]),
            ("tf-flowops interpolate", io.read_image("middle.png")),
        ]
    ]


def stabilizing() -> list[Row]:
    moves = np.random.default_rng(0).normal(0, 3, (12, 3)) + np.arange(12)[:, None] * [0.3, 0, 0]
    size = HEIGHT, WIDTH
    shaky = [scenes.seen(skimage.data.coffee(), view, size) for view in scenes.camera(moves, size)]
    io.write_video("shaky.tif", shaky)
    run("stabilize shaky.tif -o steady.tif")
    run("stabilize shaky.tif -o locked.tif --lock")
    captions = {"shaky": "the mean of twelve frames", "steady": "steadied", "locked": "with --lock"}
    return [
        [(text, np.mean([*io.read_video(f"{name}.tif")], 0)) for name, text in captions.items()]
    ]


def tracking() -> list[Row]:
    frames = scenes.filmed(skimage.data.coffee() / np.float32(255), (HEIGHT, WIDTH), 21).frames
    tracks = list(models.Estimator().track(frames))
    starts = np.mgrid[12:WIDTH:25, 12:HEIGHT:24].reshape(2, -1).T
    row = []
    for number, caption in (0, "the first frame"), (10, "hidden points are red"), (20, "the last"):
        picture = Image.fromarray(frames[number])
        for x, y in starts:
            track = tracks[number - 1]
            move, is_seen = (track.flow[y, x], track.visible[y, x]) if number else (0, True)
            place = np.add((x, y), move)
            box = [*(place - 3), *(place + 3)]
            ImageDraw.Draw(picture).ellipse(box, "cyan" if is_seen else "red", "black")
        row.append((caption, np.asarray(picture, "f") / 255))
    return [row]


def deployment() -> list[Row]:
    run(f"export -o flow.tflite --size {HEIGHT} {WIDTH}")
    first, second = (frame(number)[None] / np.float32(255) for number in range(2))
    runner = tf.lite.Interpreter("flow.tflite").get_signature_runner()
    exported = runner(first=first, second=second)["flow"]
    native = models.estimate(models.load(), first, second)
    return [
        [
            ("a frame", first[0]),
            ("its flow, from this package", viz.flow_to_image(native[0])),
            ("the same from flow.tflite", viz.flow_to_image(exported[0])),
        ]
    ]


def generated() -> list[Row]:
    rows: list[Row] = [[], []]
    for kind, seed in (data.Worlds, 11), (data.Scenes, 2), (data.Eddies, 1):
        (first, _), flow, _ = kind((HEIGHT, WIDTH)).render(seed).example()
        rows[0].append((kind.__name__, first[0]))
        rows[1].append(("its flow", viz.flow_to_image(flow[0])))
    return rows


def measuring() -> list[Row]:
    particles, speckle = specimens.vortices(), specimens.stretched_plate()
    estimator = models.Estimator()
    fields = {
        "vorticity": (particles, geometry.vorticity),
        "strain along x": (speckle, lambda flow: geometry.strain(flow)[..., 0, 0]),
    }
    rows = []
    for name, ((first, second, true), field) in fields.items():
        flows = np.float32(true), cv2.GaussianBlur(estimator(first, second), (0, 0), 4)
        limit = np.abs(field(flows[0])).max()
        real, found = (viz.scalar_to_image(field(flow), limit=limit) for flow in flows)
        frame = np.dstack([first / 255] * 3)
        rows.append([("a frame", frame), (f"its true {name}", real), ("the estimate", found)])
    return rows


def estimates() -> list[Row]:
    frames, truth, _ = data.Worlds((2 * HEIGHT, 2 * WIDTH)).render(UNSEEN_SEED, 3).example()
    found = models.estimate(models.load(), *map(np.asarray, frames))
    rows = []
    for first, true, flow in zip(frames[0], truth.numpy(), found, strict=True):
        fastest, error = np.linalg.norm(true, axis=-1).max(), np.linalg.norm(flow - true, axis=-1)
        true, flow = (viz.flow_to_image(x, max_magnitude=1.1 * fastest) for x in (true, flow))
        row = [
            ("a generated frame", first),
            (f"its true flow, up to {fastest:.0f} px", true),
            (f"the estimate, {error.mean():.2f} px off", flow),
        ]
        rows.append([(text, tf.image.resize(panel, (HEIGHT, WIDTH))) for text, panel in row])
    return rows


def stereo() -> list[Row]:
    """A disc floats before a slanted wall."""
    y, x = np.indices((HEIGHT, WIDTH), np.float32)
    wall, cat = skimage.data.coffee()[60:, 100:], skimage.data.chelsea()[10:, 20:]
    slant, near = 0.03, 24

    def view(right: int) -> np.ndarray:
        behind = cv2.remap(wall, (x + 4 * right) / (1 - slant * right), y, cv2.INTER_CUBIC)
        disc = cv2.remap(cat, x + near * right, y, cv2.INTER_CUBIC)
        return np.where(np.hypot(x + near * right - 200, y - 130)[..., None] < 80, disc, behind)

    io.write_image("left.png", view(0))
    io.write_image("right.png", view(1))
    run("estimate left.png right.png --disparity disparity.pfm")
    true = np.where(np.hypot(x - 200, y - 130) < 80, near, 4 + slant * x)
    maps = true, io.read_disparity("disparity.pfm")[0]
    true, found = (np.dstack([each.clip(0, near) / near] * 3) for each in maps)
    caption = f"its true disparity (white is {near} px)"
    return [[("left.png", view(0) / 255), (caption, true), ("the estimate", found)]]


def volumes() -> list[Row]:
    example = runpy.run_path(str(EXAMPLES / "register_volumes.py"))
    tf.random.set_seed(0)
    network = example["velocity_network"]()
    example["train"](network, 1000)
    fixed, moving, _ = example["pairs"](1)
    moving = (moving - 0.1) / 0.8  # in the fixed volume's contrast
    moved = backward_warp(moving, geometry.integrate(network([fixed, moving])), border="clamp")

    def middle(volume: tf.Tensor) -> tf.Tensor:
        return geometry.resize_image(volume[0, volume.shape[1] // 2], (HEIGHT, WIDTH))

    before, after = (
        viz.scalar_to_image(middle(x - fixed)[..., 0], limit=1) for x in (moving, moved)
    )
    slice_ = np.dstack([middle(fixed)] * 3)
    return [[("a fixed slice", slice_), ("the difference before", before), ("and after", after)]]


def sheet(rows: list[Row]) -> Image.Image:
    picture = Image.new("RGB", (3 * WIDTH + 2 * GAP, len(rows) * (HEIGHT + CAPTION)), "white")
    font = ImageFont.load_default(16)
    for number, row in enumerate(rows):
        for index, (caption, panel) in enumerate(row):
            left, top = index * (WIDTH + GAP), number * (HEIGHT + CAPTION)
            picture.paste(Image.fromarray(np.uint8(255 * np.asarray(panel) + 0.5)), (left, top))
            middle = left + WIDTH / 2, top + HEIGHT + CAPTION / 2
            ImageDraw.Draw(picture).text(middle, caption, "black", font, "mm")
    return picture


PICTURES = {
    draw.__name__: draw
    for draw in (
        two_images,
        video,
        slow_motion,
        stabilizing,
        tracking,
        deployment,
        generated,
        measuring,
        stereo,
        volumes,
        estimates,
    )
}

if __name__ == "__main__":
    pictures = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or PICTURES:
            sheet(PICTURES[name]()).save(pictures / f"{name}.jpg", quality=88)
