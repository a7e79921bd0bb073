"""TIFF files as microscopes and scanners write them."""

import builtins
import functools
import shutil
from fractions import Fraction

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.media import SAMPLES, files_limited_to, noise
from tf_flowops import io
from tf_flowops.io.internal import Frame, Stack, View, read_pixels, write_frames

PICTURE = noise(1, (24, 32))[0]
TZCYX = np.random.default_rng(0).integers(0, 256, (5, 3, 2, 6, 7), np.uint8)
FLAVOURS = [{"imagej": True}, {"ome": True}, {"compression": "zlib"}, {"truncate": True}]


def grey(path, **choice):
    return np.rint(np.stack(list(io.read_video(path, **choice)))[..., 0] * 255)


def save(path, array, axes, **options):
    tifffile.imwrite(path, array, photometric="minisblack", metadata={"axes": axes}, **options)
    return path


def copy(frames, path, look):
    frames = (Frame(0, 1, functools.partial(np.asarray, frame)) for frame in frames)
    write_frames(path, frames, Fraction(24), look)
    return path


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.moveaxis(PICTURE, -1, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        (PICTURE.astype(">u2") * 257, {"byteorder": ">", "tile": (16, 16), "bigtiff": True}),
        (np.float32(PICTURE / 255), {"photometric": "rgb"}),
        (PICTURE.astype(np.uint16) * 257, {"compression": "lzw"}),
    ],
)
def test_tiff_layouts(tmp_path, stored, options):
    if "compression" in options:
        pytest.importorskip("imagecodecs")
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_allclose(io.read_image(tmp_path / "a.tif"), PICTURE / 255, atol=1e-5)


def test_a_tiff_that_is_not_what_is_asked_for_is_refused(tmp_path):
    with pytest.raises(io.FileFormatError, match="3 pages is a clip"):
        io.read_image(SAMPLES / "stack_12_bit.tif")
    path, grey = tmp_path / "a.tif", PICTURE[..., 0]
    for page in range(6):
        tifffile.imwrite(path, grey, append=page > 0)
    assert len(list(io.read_video(path))) == 6
    for whole in (path.read_bytes(), (SAMPLES / "stack_12_bit.tif").read_bytes()):
        for share in (0.4, 0.5, 0.7, 0.9):
            path.write_bytes(whole[: int(share * len(whole))])
            with pytest.raises(io.FileFormatError, match=r"a\.tif"):
                list(io.read_video(path))


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_channel_and_a_plane_are_chosen(tmp_path, flavour):
    path = save(tmp_path / "a.tif", TZCYX, "TZCYX", **flavour)
    np.testing.assert_array_equal(grey(path, plane=2, channel=1), TZCYX[:, 2, 1])
    for choice, message in [
        ({"channel": 0}, "3 planes.*--plane or plane=, from 0 to 2"),
        ({"plane": 0}, "2 channels.*--channel or channel=, from 0 to 1"),
        ({"plane": 0, "channel": 2}, "has no channel 2"),
    ]:
        with pytest.raises(io.FileFormatError, match=f"a.tif: .*{message}"):
            grey(path, **choice)


def test_axes_are_followed_in_any_order(tmp_path):
    path = tmp_path / "a.tif"
    save(path, TZCYX[:, 0].swapaxes(0, 1), "CTYX", ome=True)
    np.testing.assert_array_equal(grey(path, channel=1), TZCYX[:, 0, 1])
    save(path, np.moveaxis(TZCYX[:, :, 0], 1, -1), "TYXC", planarconfig="contig")
    np.testing.assert_array_equal(grey(path, channel=2), TZCYX[:, 2, 0])
    save(path, TZCYX[:, 0, 0], "ZYX", imagej=True)
    np.testing.assert_array_equal(grey(path), TZCYX[:, 0, 0])
    np.testing.assert_allclose(io.read_image(path, plane=3)[..., 0] * 255, TZCYX[3, 0, 0], 1e-6)
    tifffile.imwrite(path, TZCYX[:, 0], photometric="minisblack")
    with pytest.raises(io.FileFormatError, match="axes are QQ"):
        grey(path)


def test_channels_and_positions_are_no_clip(tmp_path):
    with pytest.raises(io.FileFormatError, match=r"stains\.tif: its axes hold no time"):
        grey(SAMPLES / "stains.tif")
    stain = io.read_image(SAMPLES / "stains.tif", channel=2)[..., 0] * 255
    np.testing.assert_allclose(stain, tifffile.imread(SAMPLES / "stains.tif")[2], 1e-6)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for position in range(2):
            writer.write(TZCYX[:, position, 0], metadata={"axes": "TYX"})
    with pytest.raises(io.FileFormatError, match="2 series"):
        grey(tmp_path / "a.ome.tif")
    with pytest.raises(ValueError, match="for a TIFF file"):
        grey(SAMPLES / "phone_rate.mp4", channel=0)


def test_one_header_may_describe_a_whole_stack(tmp_path):
    sample = SAMPLES / "one_header.tif"
    np.testing.assert_array_equal(grey(sample), tifffile.imread(sample))
    deep = TZCYX[:, 0, 0].astype(np.uint16) * 256
    path = save(tmp_path / "a.tif", deep, "TYX", imagej=True, truncate=True, byteorder=">")
    np.testing.assert_array_equal(np.stack(list(Stack(path).pages()))[..., 0], deep)
    path.write_bytes(sample.read_bytes()[:-100])
    for read in (grey, io.read_image):
        with pytest.raises(io.FileFormatError, match="cut off"):
            read(path)


def test_a_reader_opens_one_file_of_a_data_set(tmp_path, monkeypatch, caplog):
    folder, opened = shutil.copytree(SAMPLES / "ome", tmp_path / "ome"), []
    expected = tifffile.imread(folder / "t0.ome.tif")[0]
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", lambda name, *_, **__: opened.append(name))
        np.testing.assert_array_equal(read_pixels(folder / "t0.ome.tif")[..., 0], expected)
    assert not opened and not caplog.records


def test_one_moment_of_a_data_set_keeps_its_channels(tmp_path):
    names = [f'<UUID FileName="t{time}.ome.tif">urn:uuid:{time}</UUID>' for time in range(2)]
    places = [f'<TiffData FirstT="{t}" PlaneCount="2">{names[t]}</TiffData>' for t in range(2)]
    text = (
        '<?xml version="1.0"?><OME UUID="urn:uuid:1"><Image><Pixels DimensionOrder="XYCZT" '
        'Type="uint8" SizeX="7" SizeY="6" SizeZ="1" SizeC="2" SizeT="2">'
        f"{''.join(places)}</Pixels></Image></OME>"
    )
    tifffile.imwrite(path := tmp_path / "t1.ome.tif", TZCYX[1, 0], description=text, metadata=None)
    np.testing.assert_array_equal(read_pixels(path, view=View(channel=1))[..., 0], TZCYX[1, 0, 1])
    with pytest.raises(io.FileFormatError, match="no time"):
        grey(path)


def test_pages_that_link_in_a_ring_are_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.zeros((150, 2, 2), np.uint8), metadata=None)
    with tifffile.TiffFile(path) as tiff:
        link, second = tiff.pages.next_page_offset, tiff.pages[1].offset
    content = path.read_bytes()
    path.write_bytes(content[:link] + second.to_bytes(4, "little") + content[link + 4 :])
    for ring in (SAMPLES / "ring.tif", path):
        with pytest.raises(io.FileFormatError, match=f"{ring.name}: .*(links back|damaged)"):
            grey(ring)


def test_premultiplied_colours_are_divided_by_alpha(tmp_path):
    np.testing.assert_allclose(
        io.read_image(SAMPLES / "premultiplied.tif")[0, 0] * 255, [199, 99, 49], 1e-6
    )
    stored = np.float32([[[0.2, 0.5], [0, 0]]])
    tifffile.imwrite(
        tmp_path / "a.tif", stored, photometric="minisblack", extrasamples=["assocalpha"]
    )
    np.testing.assert_allclose(io.read_image(tmp_path / "a.tif")[0, :, 0], [0.4, 0], atol=1e-4)


def test_a_page_need_not_say_what_its_colours_are():
    stored = tifffile.imread(SAMPLES / "untagged.tif")
    np.testing.assert_allclose(io.read_image(SAMPLES / "untagged.tif")[..., 0], stored, atol=1e-4)


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr", "LA", "PA", "RGBX"])
def test_other_kinds_of_colour(tmp_path, mode):
    image = Image.fromarray(PICTURE).convert(mode)
    image.save(tmp_path / "a.tif", compression="tiff_lzw")
    np.testing.assert_allclose(
        io.read_image(tmp_path / "a.tif") * 255, image.convert("RGB"), atol=2
    )


@pytest.mark.parametrize(("bits", "top"), [(1, 65535), (2, 255), (4, 65535), (8, 255), (16, 65535)])
def test_palettes_of_any_depth(tmp_path, bits, top):
    rng, path = np.random.default_rng(0), tmp_path / "a.tif"
    palette = rng.integers(0, top, (3, 2**bits), np.uint16)
    indices = rng.integers(0, 2**bits, (4, 16))
    packed = np.packbits(indices[..., None] >> np.arange(bits)[::-1] & 1).reshape(4, -1)
    # tifffile writes no palette below 8 bits, so the tags are set here.
    palette_tag = 65000, "H", palette.size, palette.ravel().tolist()
    tifffile.imwrite(path, packed, byteorder=">", metadata=None, extratags=[palette_tag])
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in {
            "PhotometricInterpretation": 3,
            "BitsPerSample": bits,
            "ImageWidth": 16,
        }.items():
            tiff.pages[0].tags[name].overwrite(value)
        tiff.filehandle.seek(tiff.pages[0].tags[65000].offset)
        tiff.filehandle.write((320).to_bytes(2, "big"))
    np.testing.assert_allclose(io.read_image(path), palette.T[indices] / top, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32, np.float32, np.float64])
def test_other_numbers_have_one_scale_for_the_whole_stack(tmp_path, dtype):
    least = 100 if dtype is np.uint32 else -100
    numbers = (least + np.arange(5 * 6 * 7).reshape(5, 6, 7) * 10).astype(dtype)
    path = save(tmp_path / "a.tif", numbers, "TYX")
    read = np.stack(list(io.read_video(path)))[..., 0]
    np.testing.assert_allclose(read.ravel(), np.linspace(0, 1, numbers.size), atol=1e-5)
    stack = Stack(path)
    written = tifffile.imread(copy(stack.pages(), tmp_path / "b.tif", stack.look))
    assert written.dtype == dtype
    np.testing.assert_allclose(written, numbers, atol=0.02)


def test_a_folders_frames_share_their_scale(tmp_path):
    paths = [tmp_path / f"{number}.tif" for number in range(2)]
    for path, brightest in zip(paths, (0.5, 10), strict=True):
        tifffile.imwrite(path, np.float32([[0, 0.5, brightest, np.nan]]))
    view = View().shared_by(paths)
    read = [read_pixels(path, view=view).ravel() / 65535 for path in paths]
    np.testing.assert_allclose(read, [[0, 0.05, 0.05, 0], [0, 0.05, 1, 0]], atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.int32, np.float32, np.float64])
def test_a_written_stack_keeps_its_numbers(tmp_path, dtype, channels):
    frames = np.moveaxis(TZCYX.reshape(5, 6, 6, 7), 1, -1)[:3, ..., :channels].astype(dtype)
    io.write_video(path := tmp_path / "a.TIFF", iter(frames))
    with tifffile.TiffFile(path) as tiff:
        assert (tiff.series[0].axes[0], tiff.series[0].dtype) == ("T", dtype)
        np.testing.assert_array_equal(tiff.asarray().reshape(frames.shape), frames)
    np.testing.assert_array_equal(list(Stack(path).stored()), frames)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_hyperstack_is_written_with_its_axes_and_calibration(tmp_path, dtype):
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 2.5, "finterval": 30}
    tint = np.outer([0, 256, 0], range(256)).astype(np.uint16) if dtype is np.uint8 else None
    options = {"imagej": True, "resolution": (4, 4), "metadata": metadata, "colormap": tint}
    tifffile.imwrite(tmp_path / "a.tif", TZCYX.astype(dtype), **options)
    stack = Stack(tmp_path / "a.tif", view=View(channel=1, plane=0))
    with tifffile.TiffFile(copy(stack.stored(), tmp_path / "b.tif", stack.stored_look)) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), TZCYX.astype(dtype), strict=True)
        assert ({"axes": tiff.series[0].axes} | tiff.imagej_metadata).items() >= metadata.items()
        assert tiff.pages[0].resolution == (4, 4)
        np.testing.assert_array_equal(tiff.pages[0].colormap, tint)


def test_a_failed_write_keeps_the_old_stack_and_leaves_nothing(tmp_path):
    (path := tmp_path / "old.tif").write_bytes(b"good")

    def interrupted():
        yield from noise(3)
        assert list(tmp_path.iterdir()) == [path]
        raise KeyboardInterrupt

    with files_limited_to(2048), pytest.raises(OSError, match=r"too large.*old\.tif"):
        io.write_video(path, noise(9))
    for frames, error, match in [
        (interrupted(), KeyboardInterrupt, None),
        ([], ValueError, "no frame"),
        ([PICTURE, PICTURE / 255], ValueError, "float64 after 32x24 in uint8"),
    ]:
        with pytest.raises(error, match=match):
            io.write_video(path, frames)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"good"
