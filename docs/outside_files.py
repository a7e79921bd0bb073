"""MkDocs hooks that bring in files from outside docs/, so that links work here and on the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
LINKED = (
    "LICENSE",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "bazel/README.md",
    "tests/README.md",
    "examples/*.py",
)


def on_files(files: Files, config: Any) -> None:
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for path in (path for pattern in LINKED for path in ROOT.glob(pattern)):
        files.append(File.generated(config, str(path.relative_to(ROOT)), abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """On the site, docs/ and the repository's root are one folder."""
    up = "../" * page.file.src_uri.count("/")
    return re.sub(rf"\]\({re.escape(up)}(\.\./|docs/)", f"]({up}", markdown)
