import cv2
import numpy as np
import pytest
import tensorflow as tf

from tests.support.external import external
from tests.support.media import SAMPLES
from tf_flowops import data, io
from tf_flowops.data import layouts


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names(pairs):
    return [(pair.first.stem, pair.second.stem) for pair in pairs]


def numbers(dataset):
    """The grey levels of each pair, which number the frames of `clip` and `film`."""
    return [tuple(round(float(f[0, 0, 0]) * 255 / 20) for f in frames) for (frames,) in dataset]


@pytest.fixture
def clip(tmp_path):
    for number in range(12):
        io.write_image(tmp_path / f"f{number}.png", np.full((2, 3, 3), 20 * number, np.uint8))
    return tmp_path


@pytest.fixture
def film(tmp_path):
    path = tmp_path / "a film.avi"
    io.write_video(path, [np.full((16, 16), 20 * number, np.uint8) for number in range(6)])
    return path


@pytest.mark.parametrize(
    ("read", "folder", "options", "mean_lengths"),
    [
        (data.middlebury, "middlebury", {}, [1.256, 8.393, 3.802]),
        (data.sintel, "sintel", {"render": "final"}, [15.124]),
        (data.flying_chairs, "flyingchairs", {}, [25.556]),
        (data.kitti, "kitti2015", {}, [9.028]),
    ],
)
def test_real_data_sets(read, folder, options, mean_lengths):
    dataset = read(external(f"data/{folder}"), **options)
    assert len(dataset) == len(mean_lengths)
    for example, expected in zip(dataset.as_numpy_iterator(), mean_lengths, strict=True):
        (first, second), flow, valid = example
        assert np.hypot(*flow[valid].T).mean() == pytest.approx(expected, abs=1e-3)
        grid = np.dstack(np.meshgrid(*map(np.arange, valid.shape[::-1]))).astype(np.float32)
        warped = cv2.remap(second, grid + flow, None, cv2.INTER_LINEAR)
        assert np.median(abs(warped - first)[valid]) < 0.7 * np.median(abs(second - first)[valid])


def test_benchmark_regions():
    (pair,) = layouts.sintel(external("data/sintel"))
    regions = pair.regions(pair.read()[2])
    np.testing.assert_array_equal(regions["unmatched"], cv2.imread(str(pair.occlusions), 0) > 0)
    np.testing.assert_array_equal(regions["matched"], ~regions["unmatched"])
    (pair,) = layouts.kitti(external("data/kitti2015"))
    (visible,) = layouts.kitti(external("data/kitti2015"), occluded=False)
    regions = pair.regions(pair.read()[2])
    np.testing.assert_array_equal(regions["noc"], visible.read()[2])
    assert regions["noc"].sum() < regions["occ"].sum() == 111_664


def test_sintel_masks_invalid_pixels_on_request(tmp_path):
    for name in ("clean/a/frame_0001", "clean/a/frame_0002", "invalid/a/frame_0001"):
        io.write_image(tmp_path / f"training/{name}.png", [[[1.0], [0.0]]])
    io.write_flow(tmp_path / "training/flow/a/frame_0001.flo", np.ones((1, 2, 2)))
    assert layouts.sintel(tmp_path)[0].read()[2].all()
    _, flow, valid = layouts.sintel(tmp_path, mask_invalid=True)[0].read()
    assert (flow.tolist(), valid.tolist()) == ([[[0, 0], [1, 1]]], [[False, True]])


def test_sintel_pairs_cross_neither_scenes_nor_gaps(tmp_path):
    frames = ["a/frame_0001", "a/frame_0002", "a/frame_0004", "b/frame_0005", "b/frame_0006"]
    touch(tmp_path, *(f"test/clean/{frame}.png" for frame in frames))
    pairs = layouts.sintel(tmp_path, "test")
    assert names(pairs) == [("frame_0001", "frame_0002"), ("frame_0005", "frame_0006")]
    assert pairs[0].flow is None


def test_flying_things_pairs_each_flow_with_its_partner_frame(tmp_path):
    for frame in ("0006", "0007"):
        touch(
            tmp_path,
            f"frames_finalpass/TEST/B/0001/right/{frame}.png",
            f"optical_flow/TEST/B/0001/into_future/right/OpticalFlowIntoFuture_{frame}_R.pfm",
            f"optical_flow/TEST/B/0001/into_past/right/OpticalFlowIntoPast_{frame}_R.pfm",
        )
    pairs = layouts.flying_things(tmp_path, "test", render="final", camera="right")
    assert names(pairs) == [("0006", "0007"), ("0007", "0006")]
    assert [pair.flow.stem[15:] for pair in pairs] == ["Future_0006_R", "Past_0007_R"]


def test_kitti_2012_and_a_missing_label(tmp_path):
    touch(tmp_path, "training/colored_0/000000_10.png", "training/colored_0/000000_11.png")
    with pytest.raises(FileNotFoundError, match=r"flow_occ/000000_10\.png is missing"):
        layouts.kitti(tmp_path)
    touch(tmp_path, "training/flow_occ/000000_10.png")
    assert names(layouts.kitti(tmp_path)) == [("000000_10", "000000_11")]


def test_middlebury_skips_scenes_without_truth(tmp_path):
    touch(tmp_path, *(f"other-data/{s}/frame1{n}.png" for s in "AB" for n in "01"))
    touch(tmp_path, "other-gt-flow/B/flow10.flo")
    assert [pair.first.parent.name for pair in layouts.middlebury(tmp_path)] == ["B"]


def test_the_chairs_split_goes_by_pair_number(tmp_path):
    for number in (2, 3):
        touch(tmp_path, *(f"data/0000{number}_{n}" for n in ("img1.ppm", "img2.ppm", "flow.flo")))
    with pytest.raises(FileNotFoundError, match="separate download"):
        layouts.flying_chairs(tmp_path, "training")
    split = tmp_path / "FlyingChairs_train_val.txt"
    split.write_bytes(b"\xef\xbb\xbf1\r\n2 \r\n1\r\n\r\n")
    assert names(layouts.flying_chairs(tmp_path, "validation")) == [("00002_img1", "00002_img2")]
    assert names(layouts.flying_chairs(tmp_path, "training")) == [("00003_img1", "00003_img2")]
    for text, message in [("1\n3\n1", "line 2: expected 1"), ("1\n2", "lists 2 pairs")]:
        split.write_text(text)
        with pytest.raises(ValueError, match=message):
            layouts.flying_chairs(tmp_path, "training")


@pytest.mark.parametrize(
    ("read", "sought"),
    [
        (data.flying_chairs, "img1.ppm"),
        (data.flying_things, "frames_cleanpass/TRAIN"),
        (data.sintel, "training/clean"),
        (data.kitti, "image_2.*colored_0"),
        (data.middlebury, "other-gt-flow"),
        (data.frames, "2 or more frames"),
    ],
)
def test_an_empty_folder_says_what_was_sought(tmp_path, read, sought):
    with pytest.raises(FileNotFoundError, match=sought):
        read(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent is not a folder"):
        read(tmp_path / "absent")


def test_frames_follow_natural_order_within_each_clip(tmp_path):
    touch(tmp_path, "a/10.JPG", "a/9.png", "a/._9.png", "a/notes.txt", "b/1.png", "b/2.png")
    assert names(layouts.frames(tmp_path)) == [("9", "10"), ("1", "2")]


def test_no_frame_or_linked_folder_is_skipped_in_silence(tmp_path):
    touch(tmp_path, "in/a/1.png", "in/a/2.tif", "in/a/3.bmp", "elsewhere/x.webp", "elsewhere/y.png")
    (tmp_path / "in/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/a/up").symlink_to(tmp_path / "in")
    touch(tmp_path, "in/c/alone.png", "in/a/2.exr")
    with pytest.warns(UserWarning, match=r"alone\.png is left out"):
        assert names(layouts.frames(tmp_path / "in")) == [("1", "2"), ("2", "3"), ("x", "y")]
    (tmp_path / "in/d").symlink_to(tmp_path / "unmounted")
    with pytest.raises(FileNotFoundError, match="in/d is a link to nothing"):
        layouts.frames(tmp_path / "in")


@pytest.mark.parametrize(
    "stems",
    ["f-1 f-2 f-10", "t_0.10 t_0.15 t_1.00", "2024-01-09 2024-01-10", "p1_a p1_b", "f f1 f2"],
)
def test_names_that_have_one_order(tmp_path, stems):
    touch(tmp_path, *(f"{stem}.png" for stem in stems.split()))
    assert [first for first, _ in names(layouts.frames(tmp_path))] == stems.split()[:-1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("t_0.0.png t_0.05.png t_0.1.png t_0.15.png", r"t_0\.1\.png and t_0\.05\.png is ambiguous"),
        ("t_-2.png t_-1.png t_0.png", "ambiguous"),
        ("001.jpg 001.png 002.png", r"001\.jpg and 001\.png claim the same place"),
        ("a.jpg a.png", "same place"),
        ("1.png 01.png 2.png", "same place"),
        ("left_1.png left_2.png right_1.png right_2.png", "a folder of its own"),
        ("1.png 2.heic 3.png", r"2\.heic is named like the frames"),
    ],
)
def test_names_that_leave_the_order_open_are_refused(tmp_path, files, message):
    touch(tmp_path, *files.split())
    with pytest.raises(ValueError, match=message):
        layouts.frames(tmp_path)


def test_shards_share_out_the_pairs_and_shuffle_repeatably(clip):
    shard = data.frames(clip, step=2, shard=(1, 2), shuffle=True, seed=1)
    first_pass, second_pass = numbers(shard), numbers(shard)
    assert sorted(first_pass) == sorted(second_pass) == [(n, n + 2) for n in range(1, 10, 2)]
    assert first_pass != second_pass
    assert first_pass == numbers(data.frames(clip, step=2, shard=(1, 2), shuffle=True, seed=1))
    with pytest.raises(ValueError, match="got 11 pairs, but 12 shard"):
        data.frames(clip, shard=(0, 12))
    with pytest.raises(ValueError, match="shard must be"):
        data.frames(clip, shard=(2, 2))


def test_own_pairs_are_checked(clip):
    io.write_flow(clip / "wide.flo", np.zeros((2, 4, 2)))
    pair = (clip / "f1.png", str(clip / "f2.png"), clip / "wide.flo")
    assert numbers(data.from_pairs([pair], labels=False)) == [(1, 2)]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"wide\.flo is 4x2, but .* is 3x2"):
        list(data.from_pairs([pair]))
    with pytest.raises(ValueError, match="has no flow file"):
        data.from_pairs([pair, pair[:2]])


@pytest.mark.parametrize(
    "text",
    [
        '# a comment\n\n"my clip/a.png"   "my clip/b,c.png" f.flo',
        '\ufefffirst,second,flow\r\nmy clip/a.png, "my clip/b,c.png", f.flo,\r\n,,\r\n',
        "my clip\\a.png;my clip\\b,c.png;f.flo\n",
        "id;Flow;Second;First\n7;f.flo;my clip/b,c.png;my clip/a.png\n",
        "my clip/a.png\tmy clip/b,c.png\tf.flo\n",
        ',first,second,flow,note\n0,my clip/a.png,"my clip/b,c.png",f.flo,"two\nlines; ""x"""\n',
        ',0,1,2\nx,my clip/a.png,"my clip/b,c.png",f.flo\n',
        '7,my clip/a.png,"my clip/b,c.png",f.flo\n',
        "Our pairs\n\n#;first;second;flow\n1;my clip/a.png;my clip/b,c.png;f.flo\n# a.png;b.png\n",
    ],
)
def test_lists_as_people_write_them(tmp_path, text):
    files = ["my clip/a.png", "my clip/b,c.png", "f.flo"]
    touch(tmp_path, *files)
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert layouts.file_list(tmp_path / "list.txt") == [data.Pair(*(tmp_path / f for f in files))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png a.png\na.png", "line 2: expected 'first second'"),
        (b"a.png b.png", r"line 1: .*b\.png does not exist"),
        (b"f.flo a.png a.png", "line 1: the columns are first, second and flow"),
        (b"a.png,a.png\na.png,a.png\na.png a.png", "line 3: .*separated by commas"),
        (b"a.png;a.png;note\na.png,a.png\na.png,a.png", "line 1: expected"),
        (b'first,second,note\na.png,a.png,"5\na.png,a.png,', "line 2: a quote is not closed"),
        (b"first second\n", "lists no pair"),
        ("a.png a.png".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_list_is_explained(tmp_path, content, message):
    touch(tmp_path, "a.png")
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        data.file_list(tmp_path / "list.txt")


def test_no_row_is_taken_for_a_heading_or_a_comment(tmp_path):
    assert len(layouts.file_list(SAMPLES / "notes.csv")) == 2
    touch(tmp_path, "#1.png", "#2.png")
    (tmp_path / "list.txt").write_text("#1.png #2.png\n# #2.png #1.png")
    assert names(layouts.file_list(tmp_path / "list.txt")) == [("#1", "#2")]


def test_a_stack_gives_pairs_with_all_its_bits():
    pages = list(io.read_video(SAMPLES / "stack_12_bit.tif"))
    pairs = [frames for (frames,) in data.video(SAMPLES / "stack_12_bit.tif")]
    np.testing.assert_allclose(pairs, [pages[:2], pages[1:]], atol=1e-7)


def test_video_pairs(film):
    assert numbers(data.video(film)) == [(n, n + 1) for n in range(5)]
    assert sorted(numbers(data.video(film, step=2, shard=(1, 2), shuffle=True))) == [(1, 3), (3, 5)]


def test_a_bad_video_is_refused_at_once(film):
    with pytest.raises(ValueError, match="has 6 frame"):
        data.video(film, step=6)
    with pytest.raises(FileNotFoundError, match=r"absent\.mp4"):
        data.video(film.with_name("absent.mp4"))
    film.write_text("not a video")
    with pytest.raises(io.FileFormatError, match=r"a film\.avi"):
        data.video(film)
