"""Real image pairs and RAFT checkpoints, whose licences keep them out of the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("TF_FLOWOPS_TEST_DATA", Path(__file__).parents[3] / "shared"))


def external(relative):
    """The path of an external file or folder. Without it a test skips, but fails in CI."""
    path = ROOT / relative
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{path} is absent: set TF_FLOWOPS_TEST_DATA to the folder that holds {relative}")
    return path
