"""Hosts on this machine: network namespaces on one bridge, with no route to anywhere else. Linux, as root."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def can_make_hosts():
    if not shutil.which("ip"):
        return False
    try:
        with ExitStack() as stack:
            ip("-n", _namespace(stack), "link", "add", "a", "type", "veth", "peer", "name", "b")
    except subprocess.CalledProcessError:
        return False
    return True


@dataclass(frozen=True)
class Host:
    """Its home, its cache and its temporary files are in ``folder``. It sees the other files of this machine too."""

    name: str
    address: str
    folder: Path

    def start(self, *command, environment=(), **how):
        own = {"HOME": self.folder, "TMPDIR": self.folder, "DERMTAIL_CACHE": self.folder / "cache", **dict(environment)}
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        return subprocess.Popen(["ip", "netns", "exec", self.name, *map(str, command)], env=inherited | own, **how)

    def start_ray(self, *options):
        # Without this file, a head asks the clouds' metadata services where it is.
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        options += (f"--node-ip-address={self.address}", f"--temp-dir={self.folder}", "--disable-usage-stats")
        options += ("--num-gpus=0", "--object-store-memory=500000000")
        with (log := self.folder / "ray.log").open("w") as stream:
            if self.start(
                sys.executable, "-m", "ray.scripts.scripts", "start", *options, stdout=stream, stderr=stream
            ).wait():
                raise RuntimeError(log.read_text())

    def kill(self):
        """End every process that was started on it, without warning."""
        for pid in ip("netns", "pids", self.name).split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def cut(self):
        ip("-n", self.name, "link", "set", "eth0", "down")


@contextmanager
def hosts(count):
    with ExitStack() as stack:
        folder, made = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        ip("-n", switch := _namespace(stack), "link", "add", "bridge", "up", "type", "bridge")
        for at in range(1, count + 1):
            made.append(host := Host(_namespace(stack), f"10.77.0.{at}", folder / str(at)))
            host.folder.mkdir()
            stack.callback(host.kill)
            ip("-n", switch, "link", "add", f"port{at}", "type", "veth", "peer", "name", "eth0", "netns", host.name)
            ip("-n", switch, "link", "set", f"port{at}", "master", "bridge", "up")
            ip("-n", host.name, "address", "add", f"{host.address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", host.name, "link", "set", link, "up")
        yield made


def _namespace(stack):
    ip("netns", "add", name := f"dermtail-{secrets.token_hex(4)}")
    stack.callback(ip, "netns", "delete", name)
    return name
