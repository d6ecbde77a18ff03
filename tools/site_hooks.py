"""MkDocs hooks that add the benchmarks' pages to the site, though they lie beside their scripts and not in docs/."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    for file in sorted((ROOT / "benchmarks").rglob("*")):
        if file.suffix in (".md", ".png", ".toml"):
            files.append(File.generated(config, file.relative_to(ROOT).as_posix(), abs_src_path=str(file)))
    return files


def on_page_markdown(markdown, **_):
    """In the site, docs/ is the root and benchmarks/ lies inside it."""
    return markdown.replace("../benchmarks/", "benchmarks/").replace("../docs/", "../")
