"""Where a new clip goes: a video with the source's sound, a stack, or a folder that resumes."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_flowops import io
from tf_flowops._core.background import ahead
from tf_flowops._jobs.footage import Footage, number_name
from tf_flowops._jobs.outputs import Folder, check_targets
from tf_flowops._jobs.timeline import Pace, Slot, Timeline
from tf_flowops.io.internal import CLIP_EXTENSIONS, QUALITY, Frame, Look, Sound, write_frames

Has = Callable[[Slot], bool]  # whether an earlier run wrote that frame
Made = Iterator[tuple[Slot, np.ndarray]]


@dataclasses.dataclass
class ClipOutput:
    """Making one checks its name."""

    footage: Footage
    path: Path
    quality: int = QUALITY
    overwrite: bool = False

    def __post_init__(self) -> None:
        suffix = self.path.suffix.lower()
        if suffix not in CLIP_EXTENSIONS and suffix[1:2].isalpha() and not self.path.is_dir():
            kinds = ", ".join(CLIP_EXTENSIONS)
            raise ValueError(f"{self.path} must be a folder, or end in {kinds}")
        check_targets([self.path], self.footage.files)

    def write(
        self,
        frames: Callable[[Timeline, Has], Made],
        pace: Pace,
        job: dict[str, Any],
        look: Look | None = None,
    ) -> None:
        """`frames` yields them in order, and `job` is all that they depend on."""
        footage, is_file = self.footage, self.path.suffix.lower() in CLIP_EXTENSIONS
        timeline = Timeline(pace, footage.rate, footage.zero, is_file and bool(footage.video))
        if is_file:
            shown = (
                Frame(slot.time, slot.duration, functools.partial(np.asarray, pixels))
                for slot, pixels in frames(timeline, lambda _: False)
            )
            sound = Sound(footage.video, footage.zero, timeline.speed) if footage.video else None
            write_frames(self.path, shown, timeline.rate, look or footage.look, self.quality, sound)
            return
        with Folder(self.path, footage, job, None, [".png"], self.overwrite, True) as folder:
            made = frames(timeline, lambda slot: folder.has(_name(slot)))
            for _ in ahead(lambda one: io.write_image(folder.claim(_name(one[0])), one[1]), made):
                pass


def _name(slot: Slot) -> str:
    return f"{number_name(slot.number)}.png"
