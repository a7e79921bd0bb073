"""Times every op beside plain TensorFlow. Run `python -m benchmarks --help`."""

import os

# Only oneDNN's allocator counts the CPU's memory, and older processors have it off by default.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
