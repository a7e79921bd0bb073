"""Finds the pairs of a data set in the folder layout of its official download.

Each function returns a sorted list of `Pair`, and reads no frame. A folder with no pair, or a pair
with a missing file, is a `FileNotFoundError` that says what was looked for.
"""

import itertools
import re
from pathlib import Path

from tf_flowops._core.arguments import choice, integer
from tf_flowops._core.files import PathLike
from tf_flowops.data._folders import check_folder, clips
from tf_flowops.data._lists import read_chairs_split, read_pair_list
from tf_flowops.data._pairs import Pair

__all__ = [
    "eth3d",
    "file_list",
    "flying_chairs",
    "flying_things",
    "frames",
    "kitti",
    "kitti_stereo",
    "middlebury",
    "middlebury_stereo",
    "sintel",
]

CHAIRS_SPLIT_FILE = "FlyingChairs_train_val.txt"
# By the folder of left views: those of the right views, all disparities, and the unoccluded ones.
_KITTI_STEREO = {
    "image_2": ("image_3", "disp_occ_0", "disp_noc_0"),
    "colored_0": ("colored_1", "disp_occ", "disp_noc"),
}


def flying_chairs(root: PathLike, split: str = "all") -> list[Pair]:
    """FlyingChairs, from the folder that holds `data/`.

    The splits "training" and "validation" need `FlyingChairs_train_val.txt` beside `data/`.
    """
    choice("split", split, ("all", "training", "validation"))
    firsts = _find(root, "FlyingChairs", "data/[0-9]*_img1.ppm")
    if split != "all":
        split_file = Path(root, CHAIRS_SPLIT_FILE)
        if not split_file.is_file():
            raise FileNotFoundError(
                f"the {split} split needs {split_file}, which is a separate download"
            )
        splits = read_chairs_split(split_file)
        numbers = [int(first.name.partition("_")[0]) for first in firsts]
        if max(numbers) > len(splits):
            raise ValueError(f"{split_file} lists {len(splits)} pairs, but {firsts[-1]} exists")
        firsts = [f for f, n in zip(firsts, numbers, strict=True) if splits[n - 1] == split]
    pairs = [
        Pair(first, _renamed(first, "img1", "img2"), _renamed(first, "img1.ppm", "flow.flo"))
        for first in firsts
    ]
    return _complete(pairs, f"{root} has no pair of the {split} split")


def flying_things(
    root: PathLike,
    split: str = "training",
    *,
    render: str = "clean",
    camera: str = "left",
    direction: str = "both",
) -> list[Pair]:
    """FlyingThings3D, from the folder that holds `frames_cleanpass/` and `optical_flow/`.

    `split` is "training" or "test", `render` "clean" or "final", `camera` "left" or "right", and
    `direction` "future", "past" or "both".
    """
    choice("split", split, ("training", "test"))
    choice("render", render, ("clean", "final"))
    choice("camera", camera, ("left", "right"))
    choice("direction", direction, ("future", "past", "both"))
    part = "TRAIN" if split == "training" else "TEST"
    pattern = f"frames_{render}pass/{part}/*/*/{camera}/[0-9]*.png"
    pairs = []
    for earlier, later in _successive(_find(root, "FlyingThings3D", pattern)):
        scene = Path(root, "optical_flow", *earlier.parts[-5:-2])
        for way, first, second in (("future", earlier, later), ("past", later, earlier)):
            if direction in (way, "both"):
                name = f"OpticalFlowInto{way.title()}_{first.stem}_{camera[0].upper()}.pfm"
                pairs.append(Pair(first, second, scene / f"into_{way}" / camera / name))
    return _complete(pairs, f"{Path(root, pattern)} has no two successive frames")


def sintel(
    root: PathLike, split: str = "training", *, render: str = "clean", mask_invalid: bool = False
) -> list[Pair]:
    """MPI Sintel, from the folder that holds `training/`. The "test" split has no flow.

    `render` is "clean", "final" or "albedo". Published scores on the training split count every
    pixel; `mask_invalid` leaves out those that `invalid/` marks.
    """
    choice("split", split, ("training", "test"))
    choice("render", render, ("clean", "final", "albedo"))
    pattern = f"{split}/{render}/*/frame_[0-9]*.png"
    pairs = []
    for first, second in _successive(_find(root, "Sintel", pattern)):
        flow, invalid, occlusions = (
            Path(root, split, kind, *first.parts[-2:]) for kind in ("flow", "invalid", "occlusions")
        )
        pairs.append(
            Pair(first, second)
            if split == "test"
            else Pair(
                first,
                second,
                flow.with_suffix(".flo"),
                invalid=invalid if mask_invalid else None,
                occlusions=occlusions if occlusions.parents[1].is_dir() else None,
            )
        )
    return _complete(pairs, f"{Path(root, pattern)} has no two successive frames")


def kitti(root: PathLike, split: str = "training", *, occluded: bool = True) -> list[Pair]:
    """KITTI 2015 or 2012, from the folder that holds `training/`. The "test" split has no flow.

    The labels are those of `flow_occ/`, or of `flow_noc/` if `occluded` is False.
    """
    choice("split", split, ("training", "test"))
    part = "training" if split == "training" else "testing"
    pairs = []
    for first in _find(root, "KITTI", f"{part}/image_2/*_10.png", f"{part}/colored_0/*_10.png"):
        second = _renamed(first, "_10.png", "_11.png")
        occ, noc = (Path(root, part, kind, first.name) for kind in ("flow_occ", "flow_noc"))
        if split == "test":
            pairs.append(Pair(first, second))
        elif occluded and noc.parent.is_dir():
            pairs.append(Pair(first, second, occ, non_occluded_flow=noc))
        else:
            pairs.append(Pair(first, second, occ if occluded else noc))
    return _complete(pairs)


def middlebury(root: PathLike, split: str = "training") -> list[Pair]:
    """Middlebury, from the folder that holds `other-data/` and `other-gt-flow/`.

    "training" is the scenes that have true flow. "test" is `eval-data/`, which has none.
    """
    choice("split", split, ("training", "test"))
    labelled = split == "training"
    pattern = "other-gt-flow/*/flow10.flo" if labelled else "eval-data/*/frame10.png"
    pairs = []
    for found in _find(root, "Middlebury", pattern):
        scene = Path(root, "other-data" if labelled else "eval-data", found.parent.name)
        pairs.append(
            Pair(scene / "frame10.png", scene / "frame11.png", found if labelled else None)
        )
    return _complete(pairs)


def kitti_stereo(root: PathLike, split: str = "training") -> list[Pair]:
    """KITTI 2015's or 2012's left and right views. The "test" split has no disparity."""
    choice("split", split, ("training", "test"))
    part = "training" if split == "training" else "testing"
    pairs = []
    for left in _find(root, "KITTI", f"{part}/image_2/*_10.png", f"{part}/colored_0/*_10.png"):
        right, occ, noc = (
            Path(root, part, kind, left.name) for kind in _KITTI_STEREO[left.parent.name]
        )
        pair = Pair(
            left, right, occ, non_occluded_flow=noc if noc.parent.is_dir() else None, stereo=True
        )
        pairs.append(pair if split == "training" else pair.unlabelled())
    return _complete(pairs)


def middlebury_stereo(root: PathLike, split: str = "training") -> list[Pair]:
    """Middlebury's stereo scenes, each a folder with `im0.png` and `im1.png`.

    `root` holds such folders, as the 2014 and 2021 sets and `MiddEval3/trainingH` do. Or it is
    `MiddEval3` with a single resolution. The "test" split has no disparity.
    """
    choice("split", split, ("training", "test"))
    lefts = _find(
        root, "Middlebury stereo", f"{split}[FHQ]/*/im0.png", "*/im0.png", "data/*/im0.png"
    )
    if len(folders := sorted({str(left.parents[1]) for left in lefts})) > 1:
        raise ValueError(f"{root} has several resolutions: name one of {', '.join(folders)}")
    return _complete([_stereo_scene(left.parent, left.parent, split) for left in lefts])


def eth3d(root: PathLike, split: str = "training") -> list[Pair]:
    """ETH3D's two-view scenes, from the folder that holds `two_view_training/`.

    The labels are in `two_view_training_gt/`, or beside the views. `root` may also hold the scenes
    themselves, as the archives unpack. The "test" split has no disparity.
    """
    choice("split", split, ("training", "test"))
    lefts = _find(root, "ETH3D", f"two_view_{split}/*/im0.png", "*/im0.png")
    apart = Path(root, "two_view_training_gt")
    scenes = [left.parent for left in lefts]
    return _complete(
        [
            _stereo_scene(each, apart / each.name if apart.is_dir() else each, split)
            for each in scenes
        ]
    )


def frames(folder: PathLike, *, step: int = 1) -> list[Pair]:
    """Each frame in `folder` with the one `step` later, in natural order: 2.png before 10.png.

    Every subfolder is a clip of its own, also a linked one, and no pair joins two clips. Names that
    leave the order open, such as 1.jpg beside 1.png, are refused.
    """
    integer("step", step)
    return [pair for clip in clips(folder, step + 1) for pair in map(Pair, clip, clip[step:])]


def file_list(path: PathLike) -> list[Pair]:
    """The pairs of a text file whose lines are `first second` or `first second flow`.

    One delimiter serves the whole file: tabs, semicolons, commas or spaces. Fields may be quoted.
    Relative paths start at the list's folder. Blank lines, `#` comments, a heading and a column of
    row numbers are skipped. Under a heading that names `first` and `second`, columns go by name and
    others are ignored.
    """
    return read_pair_list(Path(path))


def _find(root: PathLike, data_set: str, *patterns: str) -> list[Path]:
    """The files of the first pattern that matches any."""
    check_folder(root)
    for pattern in patterns:
        if found := sorted(p for p in Path(root).glob(pattern) if not p.name.startswith(".")):
            return found
    raise FileNotFoundError(f"no {data_set} data in {root}: looked for {' and '.join(patterns)}")


def _stereo_scene(views: Path, labels: Path, split: str) -> Pair:
    # Beside disp0GT.pfm, a disp0.pfm may be somebody's estimate.
    names = (labels / name for name in ("disp0GT.pfm", "disp0.pfm"))
    truth = next(filter(Path.exists, names), labels / "disp0GT.pfm")
    mask = next(labels.glob("mask0nocc.png"), None)
    pair = Pair(views / "im0.png", views / "im1.png", truth, stereo=True, non_occluded=mask)
    return pair if split == "training" else pair.unlabelled()


def _renamed(path: Path, old: str, new: str) -> Path:
    return path.with_name(path.name.replace(old, new))


def _successive(paths: list[Path]) -> list[tuple[Path, Path]]:
    """Frames of one folder whose numbers differ by 1: across a gap the flow would be wrong."""
    numbered = [(path, int(re.findall(r"\d+", path.stem)[-1])) for path in paths]
    return [
        (first, second)
        for (first, number), (second, following) in itertools.pairwise(numbered)
        if first.parent == second.parent and following == number + 1
    ]


def _complete(pairs: list[Pair], if_empty: str = "") -> list[Pair]:
    """`pairs`, once all their files are known to exist."""
    if not pairs:
        raise FileNotFoundError(if_empty)
    for pair in pairs:
        for path in vars(pair).values():
            if isinstance(path, Path) and not path.is_file():
                raise FileNotFoundError(f"{path} is missing: it belongs to {pair.first}")
    return pairs
