"""Videos as cameras, broadcasts and editors write them."""

import itertools
import lzma

import av
import numpy as np
import pytest
from PIL import Image

from tests.support.media import SAMPLES, encode, listen, noise, probe
from tf_flowops import io
from tf_flowops.io.internal import Sound, Video, open_video, read_video_pixels, write_frames

GREY = [np.full((16, 32, 3), 100, np.uint8)] * 20


def copy(source, target):
    video = open_video(source)
    write_frames(target, video.frames(), video.rate, video.look, sound=Sound(video))
    return target


def encode_planes(path, layout, values, **tags):
    """A frame whose planes are each of one value."""
    frame = av.VideoFrame(16, 16, layout)
    for plane, value in zip(frame.planes, values, strict=True):
        np.frombuffer(plane, np.uint16 if "le" in layout else np.uint8)[:] = value
    with av.open(str(path), "w") as output:
        stream = output.add_stream("ffv1", width=16, height=16, pix_fmt=layout, **tags)
        output.mux(stream.encode(frame) + stream.encode())
    return path


def combing(frame):
    return abs(np.diff(frame, 2, axis=0)).mean()


def test_an_interlaced_video_has_no_combs():
    with av.open(str(SAMPLES / "interlaced.mp4")) as container:
        stored = [frame.to_ndarray(format="rgb24") / 255 for frame in container.decode()]
    for ours, theirs in zip(io.read_video(SAMPLES / "interlaced.mp4"), stored, strict=True):
        assert combing(ours) < combing(theirs) / 2


def test_deinterlaced_frames_show_the_first_field_up_to_the_damage(tmp_path):
    frames = np.zeros((20, 32, 192, 3), np.uint8)
    for number, field in itertools.product(range(20), range(2)):
        left = 8 * number + 4 * field
        frames[number, 1 - field :: 2, left : left + 16] = 255
    options = {"x264-params": "bff=1", "bf": "0", "crf": "5"}
    path = encode(tmp_path / "a.mkv", frames, options=options)
    edges = [(frame[8:24, :, 1] > 0.5).argmax(1).tolist() for frame in io.read_video(path)]
    assert edges[1:-1] == [[8 * number] * 16 for number in range(1, 19)]
    with av.open(str(path)) as container:
        place = [packet.pos for packet in container.demux()][10]
    path.write_bytes(path.read_bytes()[:place])
    read = []
    with pytest.raises(io.FileFormatError, match=r"cut off or damaged at 1\.00 s"):
        read.extend(io.read_video(path))
    assert len(read) == 10


def test_the_rate_is_not_that_of_the_containers_clock(tmp_path):
    (tmp_path / "a.dv").write_bytes(lzma.decompress((SAMPLES / "tape.dv.xz").read_bytes()))
    assert (Video(tmp_path / "a.dv").rate, Video(tmp_path / "a.dv").count) == (25, 3)
    assert Video(encode(tmp_path / "a.h264", GREY)).rate == 10


def test_a_jump_of_the_clock_is_taken_out(tmp_path):
    path = copy(SAMPLES / "clock_jump.ts", tmp_path / "a.mp4")
    assert probe(path).seconds == pytest.approx(0.64, abs=0.02)
    np.testing.assert_allclose(np.diff(probe(path).times), 0.04, atol=1e-3)


@pytest.mark.parametrize("starts", [(0, 0, 0), (5000, 100, 90000)])
def test_joined_recordings_run_on_with_their_sound(tmp_path, starts):
    parts = []
    for start in starts:
        part = encode(tmp_path / "part.mkv", GREY, sound="mp2")
        options = {"output_ts_offset": str(start + 1)}
        with (
            av.open(str(part)) as source,
            av.open(str(tmp_path / "a.ts"), "w", None, options) as ts,
        ):
            streams = [ts.add_stream_from_template(stream) for stream in source.streams]
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = streams[packet.stream_index]
                ts.mux(packet)
        parts.append((tmp_path / "a.ts").read_bytes())
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    found = probe(copy(tmp_path / "a.ts", tmp_path / "a.mp4"))
    assert len(found.times) == 60 and found.times[-1] == pytest.approx(5.9, abs=0.1)
    assert listen(tmp_path / "a.mp4")[:2] == pytest.approx((1, found.times[-1] + 0.1), abs=0.05)


def test_a_jump_does_not_count_in_the_length(tmp_path):
    assert Video(SAMPLES / "clock_jump.ts").count == 16
    path = encode(tmp_path / "a.ts", GREY * 30, times=[*range(500), *range(90000, 90100)])
    assert Video(path).count == pytest.approx(600, rel=0.1)


@pytest.mark.parametrize(("name", "pause"), [("a.ts", 5), ("a.mkv", 60)])
def test_a_pause_is_no_jump(tmp_path, name, pause):
    path = encode(tmp_path / name, GREY[:4], times=[0, 1, 10 * pause, 10 * pause + 1])
    assert [frame.time for frame in Video(path).frames()][2] == pause


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
def test_a_late_first_time_stamp_adds_nothing_to_the_length(tmp_path, name):
    video = Video(encode(tmp_path / name, GREY, times=range(600, 620)))
    assert video.count == 20
    assert next(video.frames(1)).time == 1


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "a.avi"])
def test_sound_may_change_its_channels(tmp_path, name):
    with av.open(str(copy(SAMPLES / "channels.ts", tmp_path / name))) as container:
        samples = sum(frame.samples for frame in container.decode(audio=0))
    assert samples / 48000 == pytest.approx(0.64, abs=0.03)


@pytest.mark.parametrize("name", ["a.mkv", "a.webm", "a.mp4"])
def test_tracks_keep_their_titles_and_roles(tmp_path, name):
    path = copy(copy(SAMPLES / "two_tracks.mkv", tmp_path / name), tmp_path / "b.mkv")
    with av.open(str(path)) as container:
        found = [(track.metadata["title"], track.disposition) for track in container.streams.audio]
    roles = av.stream.Disposition
    assert [title for title, _ in found] == ["Remarks", "Main"]
    assert [bool(role & roles.default) for _, role in found] == [False, True]
    assert name == "a.webm" or found[0][1] & roles.comment  # WebM has no such flag


def test_alpha_is_read_where_a_codec_keeps_it_apart(tmp_path):
    frames = list(read_video_pixels(SAMPLES / "alpha.webm"))
    assert [frame.shape for frame in frames] == [(48, 64, 4)] * 3 and frames[0][..., 3].min() < 200
    deep = encode_planes(tmp_path / "a.mkv", "yuva444p10le", (940, 512, 512, 1023))
    assert next(read_video_pixels(deep))[0, 0].tolist() == [65535] * 4
    first, second = (Image.new("P", (8, 8), index) for index in range(2))
    for image in (first, second):
        image.putpalette([9, 9, 9, 200, 0, 0] * 128)
    first.save(tmp_path / "a.apng", save_all=True, append_images=[second], transparency=0)
    assert [frame[0, 0, 3] for frame in read_video_pixels(tmp_path / "a.apng")] == [0, 255]


@pytest.mark.parametrize(
    ("layout", "color_range", "white", "black"),
    [
        ("yuv420p10le", 1, (940, 512, 512), (64, 512, 512)),
        ("yuv422p10le", 2, (1023, 512, 512), (0, 512, 512)),
        ("yuv444p12le", 0, (3760, 2048, 2048), (256, 2048, 2048)),
        ("gbrp10le", 2, (1023,) * 3, (0,) * 3),
        ("gray10le", 2, (1023,), (0,)),
    ],
)
def test_deep_white_is_1_and_black_is_0(tmp_path, layout, color_range, white, black):
    for values, expected in [(white, 1), (black, 0)]:
        path = encode_planes(tmp_path / "a.mkv", layout, values, color_range=color_range)
        np.testing.assert_allclose(next(io.read_video(path)), expected, atol=3e-4)


def test_deep_white_stays_white(tmp_path):
    assert (next(io.read_video(SAMPLES / "white_10_bit.mkv")) == 1).all()
    with av.open(str(copy(SAMPLES / "white_10_bit.mkv", tmp_path / "a.mp4"))) as container:
        assert (next(container.decode()).to_ndarray()[:16] == 235).all()


def test_the_container_crops(tmp_path):
    with av.open(str(SAMPLES / "cropped.mkv")) as container:
        stored = next(container.decode()).to_ndarray()
    content = (SAMPLES / "cropped.mkv").read_bytes()
    # Matroska's PixelCropBottom, and then the elements for the other sides in its place.
    for element, kept in [
        (b"\xaa", stored[:24]),
        (b"\xbb", stored[8:]),
        (b"\xcc", stored[:, 8:]),
        (b"\xdd", stored[:, :24]),
    ]:
        (tmp_path / "a.mkv").write_bytes(content.replace(b"\x54\xaa", b"\x54" + element, 1))
        np.testing.assert_array_equal(next(read_video_pixels(tmp_path / "a.mkv"))[..., 0], kept)
    assert av.logging.get_level() is None


def test_colours_that_cannot_be_converted_are_named(tmp_path):
    with pytest.raises(io.FileFormatError, match=r"ycgco\.mp4: .*YCgCo"):
        next(io.read_video(SAMPLES / "ycgco.mp4"))
    for meaningless in (0, 3):
        path = encode(tmp_path / "a.h264", GREY, colorspace=meaningless)
        frame = next(io.read_video(copy(path, tmp_path / "b.mp4")))
        np.testing.assert_allclose(frame * 255, 100, atol=1.01)


@pytest.mark.parametrize("extension", [".mp4", ".mkv", ".webm", ".avi"])
def test_written_colours_stay_in_place(tmp_path, extension):
    phase = 2 * np.pi * np.arange(64) / 16
    wave = np.sin(phase) + np.sin(phase)[:, None]
    stripes = 0.5 + wave[..., None] * [0.1, -0.03, 0]
    io.write_video(path := tmp_path / f"a{extension}", [stripes] * 2, quality=100)
    red = next(io.read_video(path))[..., 0]
    for profile in (red.mean(0), red.mean(1)):
        shift = np.arctan2(profile @ np.cos(phase), profile @ np.sin(phase)) * 16 / (2 * np.pi)
        assert abs(shift) < 0.05


@pytest.mark.parametrize("channels", [1, 4])
def test_grey_and_rgba_frames_are_written_as_rgb_is(tmp_path, channels):
    frames = np.repeat(noise(2, (15, 21))[..., :1], 4, -1)
    io.write_video(tmp_path / "a.mp4", frames[..., :channels], quality=100)
    read = next(io.read_video(tmp_path / "a.mp4"))[:15, :21]
    assert abs(read * 255 - frames[0, ..., :3]).mean() < 1.5


@pytest.mark.parametrize("name", ["a.webp", "a.png"])
def test_an_animation_is_a_clip(tmp_path, name):
    frames = np.concatenate([noise(4), noise(4)[..., :1] | 1], -1)
    first, *others = map(Image.fromarray, frames)
    options = {"append_images": others, "duration": [50, 50, 200, 100], "lossless": True}
    first.save(path := tmp_path / name, save_all=True, **options)
    np.testing.assert_array_equal(list(read_video_pixels(path)), frames)
    assert len(list(io.read_video(path, start=0.1))) == 2
    assert probe(copy(path, tmp_path / "a.mp4")).times == pytest.approx([0, 0.05, 0.1, 0.3])


def test_a_cut_off_animation_is_named(tmp_path):
    first, *others = map(Image.fromarray, noise(4))
    first.save(path := tmp_path / "a.webp", save_all=True, append_images=others)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(io.FileFormatError, match=r"a\.webp: cut off"):
        list(io.read_video(path))
