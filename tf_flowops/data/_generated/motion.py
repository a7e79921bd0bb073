"""The layers' motion: waves and then a homography, each with an inverse in closed form."""

import dataclasses
import math
from collections.abc import Callable

import tensorflow as tf

from tf_flowops.data._generated.arithmetic import mix, once, turn
from tf_flowops.data._generated.layout import SCENE, Layout
from tf_flowops.data._random import Draws

# Lists of rows. A matrix op would be rounded to TF32 on a GPU, and the inverse would be inexact.
Matrix = list[list[tf.Tensor]]
# The wave vector (x, y), the phase, the strength, and the direction of displacement (x, y).
Wave = list[tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Motion:
    """Takes positions of the first frame to the second, and back."""

    homography: Matrix
    inverse: Matrix
    waves: list[Wave]

    def forward(self, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for wave in self.waves:
            x, y = _ripple(wave, 1, x, y)
        return _project(self.homography, x, y)

    def backward(self, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x, y = _project(self.inverse, x, y)
        for wave in reversed(self.waves):
            x, y = _ripple(wave, -1, x, y)
        return x, y

    def select(self, choose: Callable[[tf.Tensor], tf.Tensor]) -> "Motion":
        """The motion with `choose` applied to each of its numbers."""
        return Motion(*tf.nest.map_structure(choose, list(vars(self).values())))


def draw_motion(draws: Draws, layout: Layout, motion: float) -> Motion:
    """Moves the camera through the scene, and the objects on their own."""
    free = 1 - layout.stereo - layout.driving
    # Speeds span two orders of magnitude, so small motions are as well taught as large ones.
    slowness = draws.uniform(0.0, 1.0, SCENE) ** 1.7
    pace = (1 - layout.blank) * motion * draws.log_uniform(0.3, 1.25, SCENE)
    # A longer step sideways would turn slanted layers edge-on.
    speed = tf.minimum(pace * tf.exp(-mix(free, 4.4, 3.0) * slowness), mix(free, 1.2, 0.6))
    speed = once(speed * (1 - 0.8 * layout.fluid))
    travels = 1 - free * draws.chance(0.12, SCENE)

    pan = speed * travels * (0.45 * free + 0.1 * layout.driving) * draws.uniform(0.2, 1.0, SCENE)
    shift = pan * draws.spread(SCENE), 0.7 * pan * draws.spread(SCENE)
    camera = _wobble(draws, SCENE, (0.0, 0.0), 1.0, shift, tf.minimum(0.6 * pan, 0.08))

    moves = (1 - layout.backdrop) * draws.chance(0.8 * free + 0.25 * layout.driving, layout.each)
    own = moves * tf.minimum(0.4 * speed * tf.exp(0.8 * draws.spread(layout.each)), 0.6)
    # A few objects dart across any scene, however slow the rest is.
    darts = (1 - layout.backdrop) * (1 - layout.stereo) * draws.chance(0.08, layout.each)
    own = tf.maximum(own, darts * pace * draws.log_uniform(0.06, 0.45, layout.each))
    shift_x, shift_y = turn(own, 0.0, draws.angle(layout.each))
    shift = shift_x, shift_y * (0.8 - 0.6 * layout.driving)
    strain = tf.minimum(0.6 * own / layout.radius, 0.2) * draws.uniform(0.0, 1.0, layout.each)
    objects = _wobble(draws, layout.each, (layout.x, layout.y), layout.radius, shift, strain)

    parallax = once(_parallax(draws, layout, speed * travels))
    homography = once(_product(camera, once(_product(parallax, objects))))
    bends = draws.chance(0.65 - 0.4 * layout.plane, layout.each)
    sway = bends * (0.3 * own + speed * travels * (0.08 - 0.05 * layout.driving))
    sway = mix(layout.fluid, pace * draws.log_uniform(0.005, 0.1, SCENE), sway)
    length = mix(layout.fluid, draws.log_uniform(0.2, 1.0, SCENE), 1.0)
    waves = [
        _wave(draws, layout, sway * share, length * share)
        for share in (1.0, mix(layout.fluid, 0.7, 0.35))
    ]
    return Motion(homography, once(_invert(homography)), once(waves))


def _parallax(draws: Draws, layout: Layout, speed: tf.Tensor) -> Matrix:
    """What a step of the camera does to each layer, as a slanted plane in space."""
    each, stereo, driving = layout.each, layout.stereo, layout.driving
    free = 1 - stereo - driving
    stride = free * 0.3 * speed * draws.uniform(0.0, 1.0, SCENE)
    ahead = driving * tf.minimum(speed, 0.24) * (1 - 2 * draws.chance(0.8, SCENE))
    # When driving, the flow spreads from a point on the ground's horizon.
    step = [
        stride * draws.spread(SCENE)
        + stereo * speed * draws.sign(SCENE)
        + ahead * draws.uniform(-1.2, 1.2, SCENE),
        stride * draws.spread(SCENE) + ahead * layout.y[:, 1:2],
        tf.clip_by_value(stride * draws.spread(SCENE), -0.15, 0.15) + ahead,
    ]

    # Nearness is 1 / depth, which on a plane is linear in the position.
    farthest = draws.uniform(0.0, 0.6, SCENE) * (1 - 0.8 * driving)
    rank = layout.order * draws.uniform(0.7, 1.0, each) * (1 - layout.plane)
    nearness = mix(rank, 1.0, farthest)
    slant = 0.3 * nearness * draws.uniform(0.0, 1.0, each) / tf.sqrt(layout.radius)
    slant /= tf.maximum(3 * stereo * speed, 1.0)
    rise = turn(0.0, layout.plane * draws.uniform(0.4, 1.2, each) * (1 + driving), layout.angle)
    slope_x, slope_y = (part + slant * draws.spread(each) for part in rise)
    plane = [slope_x, slope_y, nearness - slope_x * layout.x - slope_y * layout.y]
    return [[float(i == j) + step[i] * plane[j] for j in range(3)] for i in range(3)]


def _wobble(
    draws: Draws,
    shape: tuple[int, ...],
    centre: tuple[tf.Tensor, tf.Tensor],
    radius: tf.Tensor | float,
    shift: tuple[tf.Tensor, tf.Tensor],
    strain: tf.Tensor,
) -> Matrix:
    """A shift, with a turn, zoom, shear and tilt about `centre` of about `strain` each."""
    angle, zoom, squeeze, shear, tilt_x, tilt_y = (
        strain * share * draws.spread(shape) for share in (1.0, 0.7, 0.35, 0.35, 0.3, 0.3)
    )
    cos, sin = turn(tf.exp(zoom), 0.0, angle)
    about_origin = [
        [cos + squeeze, shear - sin, 0.0],
        [shear + sin, cos - squeeze, 0.0],
        [tilt_x / radius, tilt_y / radius, 1.0],
    ]
    back = _translation(centre[0] + shift[0], centre[1] + shift[1])
    return once(_product(back, _product(about_origin, _translation(-centre[0], -centre[1]))))


def _wave(draws: Draws, layout: Layout, sway: tf.Tensor, length: tf.Tensor) -> Wave:
    """A wave that displaces by up to `sway`, and is about `length` times a layer's usual one."""
    each = layout.each
    number = 2 * math.pi / (length * layout.radius * draws.log_uniform(1.2, 4.0, each))
    strain = tf.minimum(sway * number, 0.3) * draws.uniform(0.0, 1.0, each)
    direction = draws.angle(each) * (1 - layout.stereo)
    obliquity = draws.uniform(-1.4, 1.4, each)
    return [
        *turn(number, 0.0, direction + obliquity),
        draws.angle(each),
        strain * tf.cos(obliquity) / 2,
        *turn(2 / (number * tf.cos(obliquity)), 0.0, direction),
    ]


def _ripple(wave: Wave, sign: int, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Shifts the wave's phase by a Möbius map of the circle, which the other `sign` undoes."""
    wave_x, wave_y, offset, strength, along_x, along_y = wave
    phase, strength = wave_x * x + wave_y * y + offset, sign * strength
    ratio = strength * tf.sin(phase) / (1 - strength * tf.cos(phase))
    # The arctangent's series, which is exact in float32 for a strength of up to 0.15.
    squared = tf.square(ratio)
    shift = once(ratio * (1 - squared * (1 / 3 - squared * (1 / 5 - squared / 7))))
    return x + shift * along_x, y + shift * along_y


def _project(matrix: Matrix, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x, y, scale = (row[0] * x + row[1] * y + row[2] for row in matrix)
    # Points beyond a layer's horizon go far away, and do not wrap round.
    scale = tf.maximum(scale, 0.05)
    return x / scale, y / scale


def _translation(x: tf.Tensor, y: tf.Tensor) -> Matrix:
    return [[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]]


def _product(left: Matrix, right: Matrix) -> Matrix:
    return [[sum(row[k] * right[k][j] for k in range(3)) for j in range(3)] for row in left]


def _invert(m: Matrix) -> Matrix:
    adjugate = [
        [m[j - 2][i - 2] * m[j - 1][i - 1] - m[j - 2][i - 1] * m[j - 1][i - 2] for j in range(3)]
        for i in range(3)
    ]
    determinant = sum(m[0][k] * adjugate[k][0] for k in range(3))
    return [[entry / determinant for entry in row] for row in adjugate]
