"""Real image pairs and RAFT checkpoints, whose licences keep them out of the repository.

`tests/README.md` lists them.
"""

import os
from pathlib import Path

import pytest

NAMED = os.environ.get("TF_FLOWOPS_TEST_DATA")
ROOT = Path(NAMED or Path(__file__).parents[3] / "shared").absolute()
EXPECTED = bool(NAMED) or (ROOT / "data/middlebury").is_dir()


def external(relative):
    """An external path. Without it a test skips, or fails if the rest of the data is there."""
    path = ROOT / relative
    if not path.exists():
        stop = pytest.fail if EXPECTED else pytest.skip
        stop(f"{path} is absent: tests/README.md says what TF_FLOWOPS_TEST_DATA must hold")
    return path
