"""A MkDocs hook that gives the site the same layout as the repository.

MkDocs publishes only docs/. With this hook, README.md, CONTRIBUTING.md, config/README.md and any
file that a page links to keep their paths, so one relative link works in both places.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_OUTSIDE_DOCS = ("README.md", "CONTRIBUTING.md", "config/README.md")
_LINK_TARGET = re.compile(r"\]\(([^)#\s]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.config_file_path).resolve().parent
    pages = {root / name for name in _OUTSIDE_DOCS} | set(root.glob("docs/**/*.md"))
    linked = {
        (page.parent / target).resolve()
        for page in pages
        for target in _LINK_TARGET.findall(page.read_text(encoding="utf-8"))
    }
    styles = {root / name for name in config.extra_css}
    # MkDocs itself reports the links whose targets are left out here.
    ours = [
        File(str(path.relative_to(root)), str(root), config.site_dir, config.use_directory_urls)
        for path in sorted(pages | linked | styles)
        if path.is_file() and path.is_relative_to(root)
    ]
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*theme, *ours])
