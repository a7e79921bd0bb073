"""Several threads must give what one gives, also from a damaged file."""

import warnings

import av
import cv2
import numpy as np
import pytest

from tests.support.media import encode, noise
from tf_flowops.io import FileFormatError, _decoder
from tf_flowops.io.internal import Video

TEXTURE = cv2.resize(noise(1)[0], (256, 96), interpolation=cv2.INTER_CUBIC)
PAN = [TEXTURE[:, 2 * step : 2 * step + 128].copy() for step in range(45)]
KINDS = [
    ("a.mp4", "libx264", {"g": "12"}),
    ("a.ts", "libx264", {"x264-params": "open-gop=1:keyint=12"}),
    ("a.h264", "libx264", {"g": "12", "bf": "0"}),
    ("a.avi", "libx264", {"g": "12"}),
    ("a.mov", "libx265", {"x265-params": "keyint=12:log-level=none", "preset": "ultrafast"}),
    ("a.webm", "libvpx-vp9", {"g": "12", "deadline": "realtime"}),
]


def story(path):
    """The frames' times, with the reports of damage in their places."""
    events = []
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: events.append(str(message))
        try:
            for frame in Video(path, skip_damaged=True).frames():
                events.append(frame.time)
        except FileFormatError as error:
            events.append(str(error))
    return events


@pytest.mark.parametrize(("name", "codec", "options"), KINDS)
def test_threads_give_the_frames_and_the_damage_that_one_gives(
    tmp_path, monkeypatch, name, codec, options
):
    path = encode(tmp_path / name, PAN, codec, options=options)
    whole, rng, reports = path.read_bytes(), np.random.default_rng(0), 0
    with av.open(str(path)) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    for position, size in [*packets[1:40:3], *packets[40:]]:
        place = position + rng.integers(size)
        path.write_bytes(whole[:place] + rng.bytes(12) + whole[place + 12 :])
        monkeypatch.setattr(_decoder, "THREADS", 1)
        expected = story(path)
        monkeypatch.setattr(_decoder, "THREADS", 12)
        assert story(path) == expected
        reports += any(isinstance(event, str) for event in expected)
    assert reports


@pytest.mark.parametrize(("name", "codec", "options"), KINDS)
def test_a_whole_video_is_decoded_once(tmp_path, monkeypatch, name, codec, options):
    video = Video(encode(tmp_path / name, PAN, codec, options=options))
    monkeypatch.setattr(_decoder, "THREADS", 1)
    expected = [frame.read() for frame in video.frames()]
    monkeypatch.setattr(_decoder, "THREADS", 12)
    monkeypatch.delattr(_decoder.Decoder, "_frames_after")
    np.testing.assert_array_equal([frame.read() for frame in video.frames()], expected)


def test_a_recording_may_begin_between_key_frames(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.ts", PAN, options={"g": "15", "sc_threshold": "0"})
    with av.open(str(path)) as container:
        place = [packet.pos for packet in container.demux()][5]
    path.write_bytes(path.read_bytes()[place:])
    monkeypatch.setattr(_decoder, "THREADS", 12)
    monkeypatch.delattr(_decoder.Decoder, "_frames_after")
    assert len(list(Video(path).frames())) == 30
