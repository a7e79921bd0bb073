"""What RAFT, PWC-Net and FlowNetC share: they run on padded frames in [-1, 1]."""

from typing import Any, ClassVar

import tensorflow as tf

from tf_flowops._core.fields import size_of
from tf_flowops.models._base import BuiltModel
from tf_flowops.models._framing import Framing, stack_frames


class PaddedModel(BuiltModel):
    _multiple: ClassVar[int]  # frames are padded to a multiple of this

    def _padded(self, inputs: Any) -> tuple[tf.Tensor, Framing]:
        """The frames as [2N, H, W, 3], the first frames first, and where they lie in that."""
        frames = stack_frames(inputs)
        framing = Framing(size_of(frames), self._multiple)
        return tf.cast(2 * framing.pad(frames) - 1, self.compute_dtype), framing
