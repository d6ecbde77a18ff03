"""Run docs/tutorial.md as it is written, with the `dermtail` that is on the PATH.

    python tools/tutorial.py EMPTY_FOLDER [--update]

It fails if a command does, or if the page shows a line that the command didn't print. Numbers may differ.
`--update` puts this run's lines in the page, and takes its pictures again.
"""

import argparse
import os
import re
import shlex
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]\d+)?")
ENVIRONMENT = {"COLUMNS": "120", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


class TutorialError(Exception):
    pass


@contextmanager
def followed(folder):
    """Follow the tutorial in ``folder``. Yield the page with this run's output, and the address of its server."""
    text, printed, address, pieces, at = PAGE.read_text(encoding="utf-8"), "", None, [], 0
    with ExitStack() as servers:
        for block in BLOCK.finditer(text):
            kind, content = block.groups()
            if kind == "csv":
                (folder / re.findall(r"Save this table as `(.+?)`", text[: block.start()])[-1]).write_text(content)
            elif kind == "sh" and content.startswith("dermtail serve"):
                printed = servers.enter_context(_serving(content, folder))
                address = re.search(r"http://\S+", printed)[0]
                printed = printed.replace(address, "http://127.0.0.1:8000/")
            elif kind == "sh":
                printed = "".join(_run(command, folder) for command in content.splitlines())
            else:
                pieces += [text[at : block.start(2)], matching_lines(content, printed)]
                at = block.end(2)
        yield "".join([*pieces, text[at:]]), address


def matching_lines(shown, printed):
    """For each line that is shown, the next one that was printed with the same words."""
    lines, found = iter(printed.splitlines()), []
    for line in shown.splitlines():
        if line == "…":
            found.append(line)
            continue
        words = _words(line)
        match = next((each for each in lines if _words(each) == words), None)
        if match is None:
            raise TutorialError(f"The tutorial shows\n{line}\nand the output was\n{printed}")
        found.append(match.rstrip())
    return "\n".join(found) + "\n"


def _words(line):
    """A row of CSV has only its commas, since its classes depend on the run."""
    if re.fullmatch(r"\S+_\d+(,\S*)+", line):
        return line.count(",")
    return re.sub("─+", "─", NUMBER.sub("#", line)).split()


def _start(command, folder):
    return subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def _run(command, folder):
    process = _start(shlex.split(command), folder)
    printed = process.communicate()[0]
    if process.returncode:
        raise TutorialError(f"{command}\nended with the status {process.returncode}:\n{printed}")
    return printed


@contextmanager
def _serving(command, folder):
    """On a free port, since the tutorial's may be taken."""
    with _start([*shlex.split(command), "--port", "0"], folder) as process:
        try:
            printed = ""
            for line in process.stdout:
                printed += line
                if line.startswith("Serving"):
                    break
            else:
                raise TutorialError(f"{command}\nended at once:\n{printed}")
            yield printed
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--update", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with followed(options.folder) as (text, address):
        if options.update:
            from tutorial_pictures import take_pictures  # Only this needs Playwright.

            PAGE.write_text(text, encoding="utf-8")
            take_pictures(options.folder.resolve(), address, PAGE.parent / "images")
    print("The tutorial ran as it is written.")


if __name__ == "__main__":
    main()
