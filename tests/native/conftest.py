import pytest

import build_ops


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache but for the object files, so that a build only links."""
    build_ops.cached_library(build_ops.Builder(None))
    folder = tmp_path / "caché with spaces"
    folder.mkdir()
    (folder / "objects").symlink_to(build_ops.cache_folder() / "objects")
    monkeypatch.setenv("TF_FLOWOPS_CACHE", str(folder))
    monkeypatch.delenv("TF_FLOWOPS_LIBRARY", raising=False)
    return folder
