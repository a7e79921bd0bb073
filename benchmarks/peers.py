"""The milliseconds of the fastest other library, measured separately, by the name of the row."""

Figures = tuple[float | None, float | None]

# On an H100 80GB HBM3: forward, and backward alone.
ON_GPU: dict[str, Figures] = {
    "correlation FlowNetC: N8 48x64 C256": (1.83, 4.24),
    "correlation PWC level 2: N8 96x128 C32": (0.344, 0.388),
    "correlation PWC level 4: N8 24x32 C96": (0.041, 0.036),
    "correlation 1080p/4: N1 272x480 C64": (0.651, 0.831),
    "backward_warp frame: N1 1080x1920 C3": (0.030, 0.152),
    "backward_warp features: N4 256x448 C64": (0.091, 0.652),
    "backward_warp flow gradient alone: N1 1080x1920 C3": (0.030, 0.042),
    "backward_warp flow gradient alone: N4 256x448 C64": (0.091, 0.116),
    "softsplat frame: N1 1080x1920 C3": (0.272, 0.477),
    "softsplat features: N4 256x448 C64": (0.805, 1.29),
    "forward_warp frames: N8 384x512": (0.763, 0.465),
    "downsample scale 2: N8 384x512 C3": (0.018, None),
    "downsample scale 4: N8 384x512 C3": (0.013, None),
    "prroi_pool proposals: N2 50x76 C256, 512 boxes": (0.277, 15.1),
    "CorrelationPyramid RAFT: N4 46x62 C256": (4.28, 10.9 - 4.28),
    "CorrelationPyramid 1080p/8: N1 136x240 C256": (25.6, 169 - 25.6),
    "sparse_conv2d 3x3, 80% sparse: N32 28x28 C256": (1.34, None),
    "sparse_conv2d 3x3, 90% sparse: N32 28x28 C256": (0.805, None),
    "sparse_conv2d 3x3, 95% sparse: N32 28x28 C256": (0.479, None),
    "sparse_conv2d 3x3, 98% sparse: N32 28x28 C256": (0.243, None),
    "sparse_conv2d 3x3, 90% sparse: N8 96x128 C128": (0.822, None),
}

# On two cores with AVX-512: forward, and both passes.
ON_CPU: dict[str, Figures] = {
    "correlation FlowNetC: N1 48x64 C256": (115, 329),
    "correlation PWC level 2: N1 96x128 C32": (27.3, 47),
    "correlation 1080p/4: N1 272x480 C64": (326, 925),
    "backward_warp frame: N1 1080x1920 C3": (13.2, 13.2 + 54.7),
    "backward_warp features: N1 256x448 C64": (16.3, 64.9),
}
