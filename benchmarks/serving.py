"""A `dermtail serve` process on this machine, for the benchmarks that call it."""

import re
import subprocess
import sys
from contextlib import contextmanager

import httpx


@contextmanager
def served(model, *options):
    """Yield the process and a client of it."""
    command = [sys.executable, "-m", "dermtail", "serve", str(model), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield process, client
        finally:
            process.terminate()


def ask(client, file, explain=False):
    response = client.post("predict", params={"explain": explain}, files={"image": (file.name, file.read_bytes())})
    return response.raise_for_status().json()
