"""What kind of scene each pair shows, and where its layers lie."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tf_flowops.data._generated.arithmetic import mix, once, turn
from tf_flowops.data._random import Draws

SCENE = (1, 1, 1, 1)
"""The shape to draw for a property of a whole scene."""
# Where fluid and blank scenes lie among the free ones, and their shares.
_RARE_KINDS = ((0.3, 0.06), (0.5, 0.03))


@dataclasses.dataclass(frozen=True)
class Layout:
    """Layer 0 is the background, and later layers are nearer. Flags are 1.0 or 0.0."""

    each: tuple[int, ...]  # The shape to draw for a property of each layer.
    order: tf.Tensor  # 0 for the background, up to 1 for the nearest layer.
    stereo: tf.Tensor  # The camera steps sideways in a still scene.
    driving: tf.Tensor  # The camera moves along its axis, over a ground plane.
    fluid: tf.Tensor  # There is only the background, which waves deform.
    blank: tf.Tensor  # One plain colour, which does not move.
    present: tf.Tensor
    close: tf.Tensor  # An object that fills much of the frame.
    backdrop: tf.Tensor  # The background, the ground or a wall, as opposed to an object.
    plane: tf.Tensor  # The ground or a wall: all that lies at positive local y.
    x: tf.Tensor
    y: tf.Tensor
    radius: tf.Tensor
    angle: tf.Tensor

    def local(self, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Positions of the first frame in each layer's own square, from -1 to 1."""
        return turn((x - self.x) / self.radius, (y - self.y) / self.radius, -self.angle)


def draw_layout(draws: Draws, objects: int, half_width: float, half_height: float) -> Layout:
    """Scatters up to `objects` layers over a background."""
    each = (objects + 1, 1, 1, 1)
    index = tf.constant(np.arange(objects + 1).reshape(each), tf.float32)
    background, ground, wall = (tf.cast(index == number, tf.float32) for number in range(3))
    order = index / objects

    kind = draws.uniform(0.0, 1.0, SCENE)
    stereo, driving = tf.cast(kind < 0.2, tf.float32), tf.cast(kind > 0.82, tf.float32)
    fluid, blank = (tf.cast(abs(kind - at) < share / 2, tf.float32) for at, share in _RARE_KINDS)
    ground *= draws.chance(0.15 + 0.35 * stereo + driving, SCENE)
    wall *= draws.chance(0.1 + 0.15 * stereo + 0.4 * driving, SCENE)
    plane = ground + wall
    backdrop = background + plane

    side = draws.sign(SCENE)
    upright = math.pi / 2 * tf.round(draws.uniform(-2.0, 2.0, each))
    angle = mix(draws.chance(draws.uniform(0.0, 0.6, SCENE), each), upright, draws.angle(each))
    x, y = (draws.uniform(-half, half, each) for half in (half_width, half_height))
    radius = draws.log_uniform(0.12, 0.8, each) * (1.3 - 0.6 * order)
    close = (1 - backdrop) * draws.chance(draws.uniform(-0.1, 0.25, SCENE), each)
    radius = mix(close, draws.uniform(0.7, 1.4, each), radius)
    present = tf.maximum(backdrop, draws.chance(draws.uniform(0.35, 1.3, SCENE), each))
    layers = {
        "present": mix(fluid, background, present),
        "close": close,
        "backdrop": backdrop,
        "plane": plane,
        "x": mix(backdrop, wall * side * draws.uniform(0.0, 0.7 * half_width, SCENE), x),
        "y": mix(backdrop, ground * half_height * draws.uniform(-0.6, 0.5, SCENE), y),
        "radius": mix(backdrop, 1.0, radius),
        "angle": mix(plane, 0.1 * draws.spread(each) - wall * side * math.pi / 2, angle),
    }
    return Layout(each, order, stereo, driving, fluid, blank, **once(layers))
