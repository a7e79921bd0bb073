"""Chooses a smooth path for the camera, which shows no border."""

import math

import numpy as np

# Each pass smooths, and then draws back the frames that would show a border. Later passes reach
# less far and get more of the margin, so quick shake goes even there. All make one Gaussian.
_REACHES = 0.9 ** np.arange(-2, 24).clip(0)
_REACHES /= np.linalg.norm(_REACHES)
_MARGINS = np.linspace(0.65, 1, len(_REACHES))


def steady_views(
    matrices: np.ndarray, times: np.ndarray, size: tuple[int, ...], seconds: float, most_zoom: float
) -> tuple[np.ndarray, float]:
    """For one shot, the matrices from the new frames' pixels to the given ones', and the zoom.

    Args:
        matrices: [N, 3, 3], from each frame's predecessor to it. The first is not used.
        times: of the frames, in seconds.
        size: the frames' (height, width).
        seconds: twice the Gaussian's standard deviation.
    """
    half = (np.array(size[::-1]) - 1).clip(1) / 2
    to_pixels = np.array([[half.max(), 0, half[0]], [0, half.max(), half[1]], [0, 0, 1]])
    steps, half = np.linalg.solve(to_pixels, matrices[1:] @ to_pixels), half / half.max()
    views = still = np.tile(np.eye(3), (len(times), 1, 1))
    frames = seconds / 2 / max(np.median(np.diff(times)), 1e-6) if len(steps) else 0.0
    passes = zip(frames * _REACHES, 1 - _MARGINS * (1 - 1 / most_zoom), strict=True)
    for reach, shrink in passes if frames else ():
        shown = _unit(np.linalg.solve(views[1:], steps @ views[:-1]))
        # Sums of small motions stand for their products. The next pass mends the difference.
        path = np.cumsum(np.concatenate([still[:1], shown]) - np.eye(3), 0)
        views = _unit(views @ (np.eye(3) + path - _smoothed(path, times, reach)))
        share = _share(_slack(still, half, shrink), _slack(views, half, shrink))
        views = still + share[:, None, None] * (views - still)
    shrink = _share(_slack(views, half, 0.0), _slack(views, half, 1.0)).min()
    return to_pixels @ views @ np.diag([shrink, shrink, 1]) @ np.linalg.inv(to_pixels), 1 / shrink


def _unit(matrices: np.ndarray) -> np.ndarray:
    return matrices / matrices[:, 2:, 2:]


def _smoothed(path: np.ndarray, times: np.ndarray, deviation: float) -> np.ndarray:
    """Fits a line round each frame, so that a steady pan stays steady up to both ends."""
    radius = min(math.ceil(3.5 * deviation), len(times))
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)

    def around(values: np.ndarray) -> np.ndarray:
        return np.convolve(values, bell)[radius : radius + len(values)]

    times, total = times - times.mean(), around(np.ones(len(times)))
    middle = around(times) / total
    spread = np.maximum(around(times**2) / total - middle**2, 1e-7)

    def smoothed(values: np.ndarray) -> np.ndarray:
        mean = around(values) / total
        return mean + (around(times * values) / total - middle * mean) * (times - middle) / spread

    return np.apply_along_axis(smoothed, 0, path)


def _slack(views: np.ndarray, half: np.ndarray, shrink: float) -> np.ndarray:
    """[N, 16]: how far inside each side the corners lie, which is linear in either argument."""
    corners = np.vstack([shrink * half[:, None] * [[1, 1, -1, -1], [1, -1, 1, -1]], np.ones(4)])
    seen = views @ corners
    bounds = half[:, None] * seen[:, 2:]
    return np.hstack([bounds - seen[:, :2], bounds + seen[:, :2]]).reshape(len(views), -1)


def _share(safe: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """How much of the way from one slack to the other each frame can go."""
    shares = np.divide(
        safe, safe - wanted, out=np.ones_like(safe), where=wanted < safe.clip(None, 0)
    )
    return shares.min(1).clip(0)
