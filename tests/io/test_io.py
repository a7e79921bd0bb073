import multiprocessing
import struct
import zlib

import av
import cv2
import numpy as np
import OpenEXR
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.support.external import external
from tests.support.media import SAMPLES, files_limited_to
from tf_flowops import geometry, io

RNG = np.random.default_rng(0)
FLOW = (RNG.integers(-6400, 6400, (5, 7, 2)) / 64).astype(np.float32)
VALID = RNG.random((5, 7)) > 0.3
PICTURE = RNG.integers(0, 256, (24, 32, 3), np.uint8)


@pytest.mark.parametrize(
    "name", ["a.flo", "a.png", "a.pfm", "a.npy", "a.exr", "new folder/é.FLO", "a.NPY"]
)
def test_flow_and_mask_survive_a_round_trip(tmp_path, name):
    io.write_flow(tmp_path / name, FLOW, VALID * np.uint8(255))
    flow, valid = io.read_flow(str(tmp_path / name))
    assert (flow.dtype, valid.dtype) == (np.float32, bool)
    np.testing.assert_array_equal(valid, VALID)
    np.testing.assert_array_equal(flow, FLOW * VALID[..., None])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]


@pytest.mark.parametrize("extension", io.FLOW_EXTENSIONS)
def test_labels_that_are_not_finite_or_huge_are_unknown(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    io.write_flow(path, [[[np.nan, 1], [1, -np.inf], [-2e9, 1], [3, 4]]])
    flow, valid = io.read_flow(path)
    assert valid.tolist() == [[False, False, False, True]]
    assert flow.tolist() == [[[0, 0], [0, 0], [0, 0], [3, 4]]]


def test_opencv_reads_what_we_write(tmp_path):
    for extension in io.FLOW_EXTENSIONS:
        io.write_flow(tmp_path / f"a{extension}", FLOW, VALID)
    marked = np.where(VALID[..., None], FLOW, np.float32(1e10))
    np.testing.assert_array_equal(cv2.readOpticalFlow(str(tmp_path / "a.flo")), marked)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), marked)
    pfm, kitti = (
        cv2.imread(str(tmp_path / name), cv2.IMREAD_UNCHANGED)[..., ::-1]
        for name in ("a.pfm", "a.png")
    )
    np.testing.assert_array_equal(pfm[..., :2], marked)
    np.testing.assert_array_equal(kitti[..., 2], VALID)
    np.testing.assert_array_equal(kitti[VALID][:, :2], FLOW[VALID] * 64 + 32768)


@pytest.mark.parametrize(("scale", "dtype"), [("1.0", ">f4"), ("-1", "<f4"), ("-1.0e+00", "<f4")])
def test_pfm_rows_run_upwards_in_either_byte_order(tmp_path, scale, dtype):
    path = tmp_path / "a.pfm"
    path.write_bytes(f"PF\n1 2\n{scale}\n".encode() + np.array([1, 2, 0, 3, 4, 0], dtype).tobytes())
    assert io.read_flow(path)[0].tolist() == [[[3, 4]], [[1, 2]]]


@pytest.mark.parametrize(
    ("name", "known", "mean_length"),
    [
        ("middlebury/other-gt-flow/RubberWhale/flow10.flo", 222_970, 1.256),
        ("kitti2015/training/flow_occ/000010_10.png", 111_664, 9.028),
    ],
)
def test_real_flow_files(name, known, mean_length):
    flow, valid = io.read_flow(external(f"data/{name}"))
    assert valid.sum() == known
    assert np.hypot(*flow[valid].T).mean() == pytest.approx(mean_length, abs=1e-3)


def test_a_one_channel_pfm_is_readable_but_is_not_flow():
    path = external("data/flyingchairs2_crop/0000000-occ_weights_01.pfm")
    np.testing.assert_array_equal(io.read_pfm(path)[..., 0], cv2.imread(str(path), -1))
    with pytest.raises(io.FileFormatError, match="one channel"):
        io.read_flow(path)


def test_exr_flow_is_what_other_programs_write_and_read(tmp_path):
    path = tmp_path / "a.exr"
    io.write_flow(path, FLOW)
    with av.open(str(path)) as container:
        np.testing.assert_array_equal(next(container.decode()).to_ndarray()[..., :2], FLOW)

    x, y = np.moveaxis(np.float16(FLOW), -1, 0).copy()
    picture = {name: np.ones_like(x) for name in "RGB"}
    windows = {"dataWindow": ((-1, 2), (5, 6)), "displayWindow": ((0, 0), (7, 6))}
    OpenEXR.File(windows, picture | {"forward.u": x, "forward.v": -y}).write(str(path))
    flow, valid = io.read_flow(path)
    np.testing.assert_array_equal(flow[2:, :6], np.float16(FLOW[:, 1:]))
    assert valid.shape == (7, 8) and valid.sum() == 30

    OpenEXR.File({}, picture | {"Vector.X": x, "Vector.Y": y}).write(str(path))
    with pytest.raises(io.FileFormatError, match=r"a\.exr: .*channels are .*Vector\.X"):
        io.read_flow(path)


def test_a_refused_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "a.png"
    io.write_flow(path, [[[512, -512]]])
    with pytest.raises(ValueError, match="up to 512 px, got 600"):
        io.write_flow(path, [[[600, 0]]])
    with pytest.raises(ValueError, match=r"\[H, W, 2\]"):
        io.write_flow(path, FLOW[None])
    with pytest.raises(ValueError, match="valid must have shape"):
        io.write_flow(path, FLOW, VALID.T)
    np.testing.assert_allclose(io.read_flow(path)[0], [[[512, -512]]], atol=1 / 64)


def test_a_failed_write_names_the_file_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "a.flo").mkdir()
    with pytest.raises(IsADirectoryError, match=r"a\.flo"):
        io.write_flow(tmp_path / "a.flo", FLOW)
    assert [path.name for path in tmp_path.iterdir()] == ["a.flo"]


def assert_damage_is_named(path, read):
    whole = path.read_bytes()
    for content in (b"", whole[:7], whole[:20], whole[: len(whole) * 3 // 4], b"<html>" * 50):
        path.write_bytes(content)
        with pytest.raises(io.FileFormatError, match=path.name):
            read(path)


@pytest.mark.parametrize("extension", io.FLOW_EXTENSIONS)
def test_a_cut_off_or_foreign_flow_file_is_named(tmp_path, extension):
    io.write_flow(tmp_path / f"bad{extension}", FLOW)
    assert_damage_is_named(tmp_path / f"bad{extension}", io.read_flow)


DEBRIS = st.binary(max_size=4) | st.sampled_from(
    [b"0", b"9" * 10, b"-", b"\n", b" ", b",", b"(", b"'", b"\xff" * 4, b"\xff\xff\xff\x7f"]
)
# (where, how many bytes go, what comes in). Most of it falls on the header.
DAMAGE = st.tuples(st.integers(0, 16) | st.integers(0, 140), st.integers(0, 4), DEBRIS)


@pytest.mark.parametrize("extension", io.FLOW_EXTENSIONS)
def test_a_randomly_damaged_flow_file_gives_usable_flow_or_is_named(tmp_path, extension):
    path = tmp_path / f"bad{extension}"
    io.write_flow(path, FLOW, VALID)
    whole = path.read_bytes()

    @settings(max_examples=8 * settings().max_examples)
    @given(st.lists(DAMAGE, min_size=1, max_size=3), st.booleans())
    def check(damages, keeps_length):
        content = bytearray(whole)
        for start, lost, debris in damages:
            content[start : start + (len(debris) if keeps_length else lost)] = debris
        path.write_bytes(content)
        try:
            flow, valid = io.read_flow(path)
        except io.FileFormatError as error:
            assert path.name in str(error)
        else:
            assert (flow.dtype, flow.shape) == (np.float32, (*valid.shape, 2))
            assert flow.size <= len(content) and np.isfinite(flow).all()

    check()


@pytest.mark.parametrize("extension", [".png", ".jpg", ".ppm", ".bmp", ".webp", ".tif"])
def test_a_cut_off_or_foreign_frame_is_named(tmp_path, extension):
    cv2.imwrite(str(tmp_path / f"bad{extension}"), PICTURE)
    assert_damage_is_named(tmp_path / f"bad{extension}", io.read_image)


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_header_that_claims_too_many_pixels_is_named(tmp_path, side):
    png = tf.io.encode_png(PICTURE.astype(np.uint16)).numpy()
    chunk = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    jpeg = tf.io.encode_jpeg(PICTURE).numpy()
    size_at = jpeg.index(b"\xff\xc0") + 5
    npy = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({side}, {side}, 2)}}\n".encode()
    contents = {
        "a.flo": b"PIEH" + struct.pack("<ii", side, side) + bytes(80),
        "a.pfm": f"PF\n{side} {side}\n-1\n".encode() + bytes(80),
        "a.npy": b"\x93NUMPY\x01\x00" + struct.pack("<H", len(npy)) + npy + bytes(80),
        "a.png": png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:],
        "a.jpg": jpeg[:size_at] + struct.pack(">HH", side, side) + jpeg[size_at + 4 :],
        "a.ppm": f"P6\n{side} {side}\n255\n".encode() + bytes(80),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        read = io.read_flow if name.endswith(io.FLOW_EXTENSIONS) else io.read_image
        with pytest.raises(io.FileFormatError, match=name):
            read(tmp_path / name)


def test_files_that_are_not_flow_are_refused(tmp_path):
    io.write_image(tmp_path / "picture.png", PICTURE)
    np.save(tmp_path / "planar.npy", FLOW.transpose(2, 0, 1))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    for name, cause in [
        ("picture.png", "16-bit RGB"),
        ("planar.npy", r"\(2, 5, 7\)"),
        ("pickle.npy", "not a .npy file of numbers"),
        ("a.txt", "must end in .flo"),
    ]:
        with pytest.raises(io.FileFormatError, match=f"{name}.*{cause}"):
            io.read_flow(tmp_path / name)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("a.png", 1),
        ("a.PNG", 3),
        ("a.png", 4),
        ("a.PPM", 3),
        ("a.pgm", 1),
        ("a.tif", 1),
        ("a.tiff", 3),
    ],
)
def test_frames_of_any_depth_and_channels_become_rgb(tmp_path, name, channels, dtype):
    top = np.iinfo(dtype).max
    stored = RNG.integers(0, top + 1, (4, 6, channels), dtype)
    cv2.imwrite(str(tmp_path / name), stored, [cv2.IMWRITE_TIFF_COMPRESSION, 8] * ("tif" in name))
    image = io.read_image(tmp_path / name)
    assert image.dtype == np.float32
    expected = np.broadcast_to(stored[..., :3][..., ::-1], (4, 6, 3)) / top
    np.testing.assert_allclose(image, expected, atol=1e-7)


@pytest.mark.parametrize("extension", [".png", ".bmp", ".webp", ".tif"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_every_mode_of_the_lossless_formats(tmp_path, extension, mode):
    image = Image.fromarray(PICTURE).convert(mode)
    image.save(tmp_path / f"a{extension}", lossless=True)
    read = io.read_image(tmp_path / f"a{extension}") * 255
    np.testing.assert_allclose(read, image.convert("RGB"), atol=1)


@pytest.mark.parametrize(
    "content",
    [
        (SAMPLES / "ten_bit.pgm").read_bytes(),
        b"P5 3 1 15\n\x00\x05\x0f",
        b"P2\n# by hand\n3 1\n300\n0 100 300\n",
        b"P6 3 1 4095\n" + np.repeat([0, 1365, 4095], 3).astype(">u2").tobytes(),
    ],
)
def test_netpbm_is_scaled_by_its_maximum(tmp_path, content):
    (tmp_path / "a.pgm").write_bytes(content)
    np.testing.assert_allclose(io.read_image(tmp_path / "a.pgm")[0].T, [[0, 1 / 3, 1]] * 3, 1e-4)


@pytest.mark.parametrize("extension", [".jpg", ".png", ".webp", ".tif"])
def test_a_photograph_is_set_upright(tmp_path, extension):
    assert io.read_image(SAMPLES / "portrait.jpg").shape == (96, 64, 3)
    image, path = Image.fromarray(PICTURE), tmp_path / f"a{extension}"
    image.save(path)
    stored = Image.fromarray(np.uint8(io.read_image(path) * 255 + 0.5))
    for orientation in range(1, 9):
        stored.getexif()[0x112] = orientation
        image.save(path, exif=stored.getexif())
        np.testing.assert_allclose(io.read_image(path) * 255, ImageOps.exif_transpose(stored), 1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_an_animation_is_not_one_frame(tmp_path, name):
    first, second = map(Image.fromarray, (PICTURE, ~PICTURE))
    first.save(tmp_path / name, save_all=True, append_images=[second])
    with pytest.raises(io.FileFormatError, match="an animation"):
        io.read_image(tmp_path / name)


def test_a_one_bit_png_is_black_and_white(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), VALID * np.uint8(255), [cv2.IMWRITE_PNG_BILEVEL, 1])
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.png")[..., 1], VALID)


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_matches_opencv(tmp_path, channels):
    path = tmp_path / "a.JPEG"
    io.write_image(path, PICTURE[..., :channels])
    np.testing.assert_allclose(io.read_image(path) * 255, cv2.imread(str(path))[..., ::-1], atol=1)


def test_written_floats_are_rounded_and_clipped(tmp_path):
    io.write_image(tmp_path / "a.png", tf.constant([[[-1.0, 100.6 / 255, 2.0]]]))
    np.testing.assert_allclose(io.read_image(tmp_path / "a.png") * 255, [[[0, 101, 255]]])


def test_masks_alpha_and_16_bits_are_written_as_they_are(tmp_path):
    mask = geometry.in_frame(FLOW / 20)
    io.write_image(tmp_path / "a.png", mask)
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.png")[..., 0], mask)
    deep = RNG.integers(0, 2**16, (4, 6, 4), np.uint16)
    io.write_image(tmp_path / "a.png", deep)
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "a.png"), -1)[..., [2, 1, 0, 3]], deep)
    io.write_image(tmp_path / "a.jpg", np.full((8, 8, 4), 100 * 257, np.uint16))
    np.testing.assert_allclose(io.read_image(tmp_path / "a.jpg") * 255, 100, atol=1)


@pytest.mark.parametrize("image", [PICTURE * 1.0, PICTURE * np.nan])
def test_floats_that_are_not_in_range_are_refused(tmp_path, image):
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        io.write_image(tmp_path / "a.png", image)


@pytest.mark.parametrize("extension", io.FLOW_EXTENSIONS)
def test_a_full_disk_keeps_the_old_file(tmp_path, extension):
    io.write_flow(path := tmp_path / f"a{extension}", FLOW)
    with files_limited_to(200), pytest.raises(OSError, match=f"too large.*{path.name}"):
        io.write_flow(path, np.tile(-FLOW, (9, 9, 1)))
    np.testing.assert_array_equal(io.read_flow(path)[0], FLOW)
    assert list(tmp_path.iterdir()) == [path]


def write_and_read_every_kind(folder):
    flow, picture = np.ones((480, 640, 2)), np.ones((480, 640, 3))
    for extension in io.FLOW_EXTENSIONS:
        io.write_flow(folder / f"flow{extension}", flow, flow[..., 0])
    for name in ("a.png", "a.jpg"):
        io.write_image(folder / name, picture)
    io.write_video(folder / "a.mp4", [picture] * 2)
    read = [io.read_flow(folder / f"flow{extension}")[0] for extension in io.FLOW_EXTENSIONS]
    read += [io.read_image(folder / name) for name in ("a.png", "a.jpg")]
    return [round(float(each.mean()), 2) for each in [*read, *io.read_video(folder / "a.mp4")]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_files_work_in_a_forked_process(tmp_path):
    write_and_read_every_kind(tmp_path)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(write_and_read_every_kind, [tmp_path]).get(60) == [1] * 9


def test_readers_work_in_a_dataset(tmp_path):
    io.write_image(tmp_path / "a.png", PICTURE)
    io.write_flow(tmp_path / "a.flo", FLOW)
    paths = tf.data.Dataset.from_tensors((str(tmp_path / "a.png"), str(tmp_path / "a.flo")))
    dataset = paths.map(lambda image, flow: (io.read_image(image), *io.read_flow(flow)))
    assert [spec.shape.rank for spec in dataset.element_spec] == [3, 3, 2]
    image, flow, _ = dataset.get_single_element()
    np.testing.assert_allclose(image, PICTURE / 255, atol=1e-7)
    np.testing.assert_array_equal(flow, FLOW)
