"""Run docs/tutorial.md as it is written. Its `dermtail` commands share this process, so torch is imported once.

    python tools/tutorial.py EMPTY_FOLDER [--update]

It fails if a command does, or if the page shows a line that the command didn't print. Numbers may differ.
`--update` puts this run's lines in the page, and takes its pictures again.
"""

import argparse
import io
import queue
import re
import shlex
import subprocess
import threading
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from uvicorn import Server

from dermtail.cli import console
from dermtail.cli import main as program

PAGE = Path(__file__).resolve().parent.parent / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]\d+)?")
WIDTH = 120


class TutorialError(Exception):
    pass


@contextmanager
def followed(folder):
    """Follow the tutorial in ``folder``. Yield the page with this run's output, and the address of its server."""
    text, printed, address, pieces, at = PAGE.read_text(encoding="utf-8"), "", None, [], 0
    with chdir(folder), ExitStack() as servers:
        for block in BLOCK.finditer(text):
            kind, content = block.groups()
            if kind == "csv":
                (folder / re.findall(r"Save this table as `(.+?)`", text[: block.start()])[-1]).write_text(content)
            elif kind == "sh" and content.startswith("dermtail serve"):
                printed = servers.enter_context(_serving(content))
                address = re.search(r"http://\S+", printed)[0]
                printed = printed.replace(address, "http://127.0.0.1:8000/")
            elif kind == "sh":
                printed = "".join(_run(command) for command in content.splitlines())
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


@contextmanager
def _captured():
    with (
        redirect_stdout(io.StringIO()) as printed,
        redirect_stderr(printed),
        mock.patch.object(console.out, "_width", WIDTH),
        mock.patch.object(console.err, "_width", WIDTH),
    ):
        yield printed


def _status(arguments):
    try:
        program.main(arguments)
    except SystemExit as stop:
        return stop.code


def _run(command):
    name, *arguments = shlex.split(command)
    if name != "dermtail":
        return subprocess.run([name, *arguments], check=True, capture_output=True, encoding="utf-8").stdout
    with _captured() as printed:
        status = _status(arguments)
    if status:
        raise TutorialError(f"{command}\nended with the status {status}:\n{printed.getvalue()}")
    return printed.getvalue()


@contextmanager
def started_servers():
    """Yield a queue that gets each server as it starts, in whatever thread. They are stopped at the end."""
    started, running, run = queue.Queue(), {}, Server.run

    def watched(server, *arguments):
        running[server] = threading.current_thread()
        started.put(server)
        run(server, *arguments)

    with mock.patch.object(Server, "run", watched):
        try:
            yield started
        finally:
            for server, thread in running.items():
                server.should_exit = True
                thread.join()


@contextmanager
def _serving(command):
    """On a free port, since the tutorial's may be taken."""
    with started_servers() as started:
        with _captured() as printed:
            arguments = [*shlex.split(command)[1:], "--port", "0"]
            threading.Thread(target=lambda: started.put(_status(arguments)), daemon=True).start()
            is_running = isinstance(started.get(timeout=300), Server)
        if not is_running:
            raise TutorialError(f"{command}\nended at once:\n{printed.getvalue()}")
        yield printed.getvalue()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--update", action="store_true")
    options = parser.parse_args()
    (folder := options.folder.resolve()).mkdir(parents=True, exist_ok=True)
    with followed(folder) as (text, address):
        if options.update:
            from tutorial_pictures import take_pictures  # Only this needs Playwright.

            PAGE.write_text(text, encoding="utf-8")
            take_pictures(folder, address, PAGE.parent / "images")
    print("The tutorial ran as it is written.")


if __name__ == "__main__":
    main()
