"""MkDocs hooks: they complete the reference from the code, and add the benchmarks' pages, which lie outside docs/."""

from pathlib import Path

import reference
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
PLACEHOLDER = "*`make docs` builds the rest of this page"


def on_files(files, config):
    for file in sorted((ROOT / "benchmarks").rglob("*")):
        if file.suffix in (".md", ".png", ".toml", ".csv"):
            files.append(File.generated(config, file.relative_to(ROOT).as_posix(), abs_src_path=str(file)))
    return files


def on_page_markdown(markdown, page, **_):
    if lines := reference.PAGES.get(page.file.src_uri):
        markdown = "\n\n".join([markdown[: markdown.index(PLACEHOLDER)], *lines()])
    # In the site, docs/ is the root and benchmarks/ lies inside it.
    return markdown.replace("../benchmarks/", "benchmarks/").replace("../docs/", "../")
