import shutil
import socket
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.media import SAMPLES, encode, files_limited_to, listen, noise, probe
from tf_flowops import io
from tf_flowops.io.internal import Sound, Video, write_frames

STEPS = [np.full((16, 32, 3), 6 * number, np.uint8) for number in range(40)]


def numbers(frames):
    return [round(frame.mean() * 255 / 6) for frame in frames]


def read_until_the_error(path, match="cut off or damaged at"):
    frames = []
    with pytest.raises(io.FileFormatError, match=f"{path.name}: {match}"):
        frames.extend(io.read_video(path))
    return frames


@pytest.mark.parametrize(("name", "readable"), [("cut_off.mp4", 20), ("hole.mp4", 59)])
def test_damage_is_an_error_with_its_time_unless_it_is_skipped(name, readable):
    assert len(read_until_the_error(SAMPLES / name, r"cut off or damaged at 0\.6\d s")) >= 18
    with pytest.warns(UserWarning, match=rf"{name}: cut off or damaged at 0\.\d\d s"):
        assert len(list(io.read_video(SAMPLES / name, skip_damaged=True))) == readable


def test_the_parts_around_the_damage_read_as_usual():
    assert len(list(io.read_video(SAMPLES / "hole.mp4", end=0.5))) == 15
    with pytest.raises(io.FileFormatError, match="cut off"):
        list(io.read_video(SAMPLES / "cut_off.mp4", start=1.5))


@pytest.mark.parametrize("extension", io.VIDEO_EXTENSIONS)
def test_any_container_that_is_cut_off_or_holed_is_refused(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    io.write_video(path, noise(30), 10)
    whole = path.read_bytes()
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux() if packet.size]
    hole = whole[: places[9] - 20] + bytes(places[12] - places[9]) + whole[places[12] - 20 :]
    for content in (whole[: places[15]], whole[: places[15] + 99], whole[: places[26]], hole):
        path.write_bytes(content)
        assert 7 <= len(read_until_the_error(path)) < 30


def test_a_hole_that_matroska_would_jump_over_is_refused(tmp_path):
    path = encode(tmp_path / "a.webm", noise(120), "libvpx-vp9", options={"deadline": "realtime"})
    content = bytearray(path.read_bytes())
    content[len(content) // 5 : len(content) // 4] = bytes(len(content) // 4 - len(content) // 5)
    path.write_bytes(content)
    assert len(read_until_the_error(path)) < 40


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [
        ("a.mp4", "libx264", "aac"),
        ("a.mkv", "libx264", "libopus"),
        ("a.avi", "libx264", "libmp3lame"),
        ("a.avi", "mpeg4", None),
        ("a.ts", "libx264", None),
        ("a.mpg", "mpeg2video", None),
        ("a.flv", "libx264", None),
        ("a.h264", "libx264", None),
    ],
)
def test_whole_videos_of_many_kinds_read_from_a_start_to_an_end(tmp_path, name, codec, sound):
    settings = {"gop_size": 8, "max_b_frames": 2, "qmin": 1, "qmax": 1}
    path = encode(tmp_path / name, STEPS, codec, sound=sound, **settings)
    assert numbers(io.read_video(path)) == list(range(40))
    assert numbers(io.read_video(path, start=2.5, end=3)) == list(range(25, 30))


def test_a_sample_is_as_near_as_its_effort_allows(tmp_path):
    path = encode(tmp_path / "a.mp4", STEPS, options={"g": "20", "sc_threshold": "0", "qp": "1"})
    for start, later, most, expected in [
        (0, 2.5, 9, [24, 25]),
        (0, 3.5, 4, [22, 23]),
        (1, 0.9, 2, [10, 11]),
        (3.85, 0, 9, []),
    ]:
        assert (
            numbers(f.read() / 255 for f in Video(path, start).pair_near(later, most)) == expected
        )


def test_frames_keep_their_own_times():
    times = [float(frame.time) for frame in Video(SAMPLES / "variable_rate.webm").frames()]
    assert times == [0, 0.033, 0.067, 0.1, 0.133, 0.167, 0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("turns", "mirror"), [(1, False), (2, False), (3, False), (0, True), (1, True)]
)
def test_a_turned_video_comes_upright(tmp_path, turns, mirror):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirror)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = encode(tmp_path / "a.mov", noise(2), "png", pix_fmt="rgb24", prepare=prepare)
    expected = np.rot90(noise(2)[0], turns)[:, :: -1 if mirror else 1]
    np.testing.assert_allclose(next(io.read_video(path)) * 255, expected, atol=1e-4)
    assert Video(path).look.pixel_aspect == Fraction(4, 3) ** (-1 if turns % 2 else 1)


@pytest.mark.parametrize(
    ("colorspace", "color_range", "red"),
    [(1, 1, (63, 102, 240)), (6, 1, (81, 90, 240)), (1, 2, (54, 99, 255)), (9, 1, (74, 97, 240))],
)
def test_colours_follow_the_matrix_and_range(tmp_path, colorspace, color_range, red):
    tags = {"colorspace": colorspace, "color_range": color_range}
    with av.open(str(tmp_path / "a.mkv"), "w") as output:
        stream = output.add_stream("ffv1", width=16, height=16, pix_fmt="yuv444p", **tags)
        planes = np.uint8(red)[:, None, None] * np.ones((16, 16), np.uint8)
        output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")) + stream.encode())
    video = Video(tmp_path / "a.mkv")
    for name in ("b.mp4", "b.webm", "b.avi"):
        write_frames(tmp_path / name, video.frames(), video.rate, video.look)
    assert probe(tmp_path / "b.mp4").tags[:2] == (colorspace, color_range)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(next(io.read_video(path))[8, 8] * 255, [255, 0, 0], atol=2)


def test_deep_videos_and_stacks_keep_their_bits(tmp_path):
    ramp = np.broadcast_to(np.arange(30000, 34096, 64, np.uint16)[:, None], (2, 8, 64, 3)).copy()
    frame = next(io.read_video(encode(tmp_path / "a.mkv", ramp, "ffv1", pix_fmt="gbrp10le")))
    np.testing.assert_allclose(frame * 65535, ramp[0], atol=64)
    pages = np.stack(list(io.read_video(SAMPLES / "stack_12_bit.tif")))[..., 0]
    np.testing.assert_allclose(
        pages * 65535, tifffile.imread(SAMPLES / "stack_12_bit.tif"), atol=0.01
    )


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_title_need_not_be_utf_8(tmp_path, name):
    path = encode(
        tmp_path / name, STEPS, prepare=lambda stream: stream.metadata.update(title="cafe")
    )
    assert path.read_bytes().count(b"cafe") == 1
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert numbers(io.read_video(path)) == list(range(40))


def test_text_stills_and_sound_are_not_videos(tmp_path):
    for name in ("a.txt", "a.mp4", "a.nfo"):
        (tmp_path / name).write_text("a.png b.png\n" * 500)
    for name in ("a.png", "a.jpg", "a.tif", "a.gif", "a.webp", "a.bmp"):
        Image.fromarray(noise(1)[0]).save(tmp_path / name)
    for path in tmp_path.iterdir():
        with pytest.raises(io.FileFormatError, match=f"{path.name}: .*not a video"):
            next(io.read_video(path))


def test_no_name_or_playlist_leads_to_another_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as ours:
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/a.ts"
        shutil.copy(SAMPLES / "phone_rate.mp4", "b.mp4")
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        for name, text in {"a.m3u8": playlist, "a.mp4": "ffconcat version 1.0\nfile b.mp4"}.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(io.FileFormatError, match="not a video"):
                next(io.read_video(name))
        with pytest.raises(FileNotFoundError):
            next(io.read_video(url))
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()
    for name in ("concat:b.mp4", "pipe:1%d.mp4"):
        io.write_video(name, STEPS[:3])
        assert numbers(io.read_video(name)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("extension", "codec"),
    [(".mp4", "h264"), (".MOV", "h264"), (".mkv", "h264"), (".webm", "vp9"), (".avi", "mjpeg")],
)
def test_written_videos_have_the_codec_time_and_colours(tmp_path, extension, codec):
    path = tmp_path / "new" / f"a{extension}"
    colours = np.uint8([(100, 100, 100), (255, 255, 255), (0, 0, 0), (200, 40, 90)])
    io.write_video(path, [np.tile(colour, (15, 21, 1)) for colour in colours], 30000 / 1001)
    found = probe(path)
    assert (found.codec, found.size) == (codec, (16, 22))
    assert found.seconds == pytest.approx(4 * 1001 / 30000, abs=1e-3)
    errors = [abs(f * 255 - c).max() for f, c in zip(io.read_video(path), colours, strict=True)]
    assert errors[0] < 1.01 and max(errors) < 3.01
    assert list(path.parent.iterdir()) == [path]


def test_an_mp4_is_made_for_browsers(tmp_path):
    io.write_video(tmp_path / "a.mp4", noise(3).astype(np.uint16) * 257)
    content, found = (tmp_path / "a.mp4").read_bytes(), probe(tmp_path / "a.mp4")
    assert content.index(b"moov") < content.index(b"mdat")
    assert (found.layout, found.tags) == ("yuv420p", (1, 1, 1, 1))


@pytest.mark.parametrize("extension", [".mp4", ".webm", ".avi"])
def test_quality_trades_size_for_error(tmp_path, extension):
    frames, sizes, errors = noise(3)[..., :1], [], []
    for quality in (1, 100):
        io.write_video(path := tmp_path / f"{quality}{extension}", frames, quality=quality)
        sizes.append(path.stat().st_size)
        errors.append(abs(np.stack(list(io.read_video(path))) * 255 - frames).mean())
    assert sizes[0] < sizes[1] and errors[1] < min(2, errors[0] / 3)


def test_one_array_may_be_reused_for_every_frame(tmp_path):
    canvas = STEPS[0].copy()
    io.write_video(tmp_path / "a.mp4", (np.add(canvas, 6, out=canvas) for _ in range(20)))
    assert numbers(io.read_video(tmp_path / "a.mp4")) == list(range(1, 21))


@pytest.mark.parametrize("extension", [".mp4", ".webm", ".avi"])
def test_a_failed_write_keeps_the_old_video_and_leaves_nothing(tmp_path, extension):
    path = tmp_path / f"old{extension}"
    path.write_bytes(b"good")

    def interrupted():
        yield from noise(20)
        assert list(tmp_path.iterdir()) == [path]  # so nothing is left even by a kill
        raise KeyboardInterrupt

    for count in (9, 300):
        with files_limited_to(2048), pytest.raises(OSError, match=f"too large.*{path.name}"):
            io.write_video(path, noise(count))
    for frames, error, match in [
        (interrupted(), KeyboardInterrupt, None),
        ([], ValueError, "no frame"),
        ([*noise(2), STEPS[0]], ValueError, "32x16 after 48x32"),
        (noise(2) * 1.0, ValueError, r"floats in \[0, 1\]"),
    ]:
        with pytest.raises(error, match=match):
            io.write_video(path, frames)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"good"


@pytest.mark.parametrize(
    ("source", "target", "part", "speed", "tone"),
    [
        ("aac.mp4", "a.mp4", (0, None), 1, (2, 4)),
        ("libopus.mkv", "a.webm", (0, None), 1, (2, 4)),
        ("aac.mp4", "a.mkv", (0, None), 1, (2, 4)),
        ("aac.mp4", "a.webm", (1.5, 3), 1, (0.5, 1.5)),
        ("pcm_s16le.avi", "a.mkv", (1.5, 2.5), 0.2, (2.5, 5)),
        ("aac.ts", "a.avi", (0, None), 2, (1, 2)),
    ],
)
def test_sound_stays_in_step_and_in_tune(tmp_path, source, target, part, speed, tone):
    video = Video(encode(tmp_path / source, STEPS, sound=source.partition(".")[0]), *part)
    start, speed = Fraction(part[0]), Fraction(speed)
    frames = (
        frame._replace(time=(frame.time - start) / speed, duration=frame.duration / speed)
        for frame in video.frames()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sound = Sound(video, start, speed)
        write_frames(tmp_path / target, frames, video.rate * speed, video.look, sound=sound)
    *loud, pitch = listen(tmp_path / target)
    assert loud == pytest.approx(tone, abs=0.04 / min(speed, 1))
    assert pitch == pytest.approx(440, abs=3)
    assert probe(tmp_path / target).times[0] < 0.01
