"""The rows that have peers, are timed first, and make up the short tables."""

# How a row's name starts, and what a reader calls it.
MAIN_ROWS = {
    "correlation FlowNetC:": "correlation, FlowNetC",
    "correlation PWC level 2:": "correlation, PWC-Net",
    "correlation 1080p/4:": "correlation, 1080p",
    "CorrelationPyramid RAFT:": "RAFT's lookup, training size",
    "CorrelationPyramid 1080p/8:": "RAFT's lookup, 1080p",
    "convex_upsample training:": "convex upsampling",
    "backward_warp frame:": "warp, a frame",
    "backward_warp features:": "warp, features",
    "backward_warp bicubic frame:": "bicubic warp, a frame",
    "backward_warp bicubic features:": "bicubic warp, features",
    "backward_warp volume:": "warp, a volume",
    "backward_warp volume features:": "warp, a volume of features",
    "deform_conv2d video:": "deformable convolution, video",
    "deform_conv2d small maps:": "deformable convolution, small maps",
    "softsplat frame:": "softmax splatting, a frame",
    "softsplat features:": "softmax splatting, features",
    "forward_warp frames:": "forward warp",
    "downsample scale 2: N8 384x512": "downsampling",
    "downsample scale 2: N1 384x512": "downsampling",
    "prroi_pool proposals:": "precise RoI pooling",
    "sparse_conv2d 3x3, 90% sparse: N32 28x28": "convolution, 90% sparse",
    "sparse_conv2d 3x3, 90% sparse: N1 28x28": "convolution, 90% sparse",
}
IN_THE_README = (
    "correlation, PWC-Net",
    "RAFT's lookup, training size",
    "RAFT's lookup, 1080p",
    "warp, a frame",
    "bicubic warp, features",
    "deformable convolution, video",
    "softmax splatting, a frame",
    "precise RoI pooling",
    "convolution, 90% sparse",
)
# These have peers too.
FURTHER_ROWS = (
    "correlation PWC level 4:",
    "backward_warp flow gradient alone:",
    "deform_conv2d detection:",
    "downsample scale 4:",
    "sparse_conv2d 3x3,",
)


def label(name: str) -> str | None:
    return next((text for start, text in MAIN_ROWS.items() if name.startswith(start)), None)


def has_peers(name: str) -> bool:
    return name.startswith((*MAIN_ROWS, *FURTHER_ROWS))
