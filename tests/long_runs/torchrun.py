"""``torchrun`` with two processes of ``python -m dermtail ARGUMENTS``, which it forks to save their imports."""

# ruff: noqa: F821

import os
import socket
from pathlib import Path

from torch.distributed.run import main

import dermtail

os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
options = ["--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
main([*options, "--start-method=fork", "--run-path", str(Path(dermtail.__file__).with_name("__main__.py")), *ARGUMENTS])
