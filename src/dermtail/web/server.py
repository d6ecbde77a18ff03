"""``dermtail serve``."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError, require_extra
from dermtail.files import StrPath
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.model import load
from dermtail.model.options import DecisionOptions
from dermtail.notes import log


def serve(
    model: StrPath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    prevalence: Prevalence | None = None,
    coverage: float = 0.9,
    malignant: Sequence[str] = (),
    encoding: str | Sequence[str] = (),
    device: str = "auto",
    precision: str | None = None,
    ready: Callable[[str], None] = lambda address: log.info("Serving at %s", address),
) -> None:
    """Serve the page and the HTTP API until the process is interrupted. ``ready`` gets the page's address.

    Any ``host`` but a loopback address needs a ``token``. Port 0 takes a free one. ``malignant`` replaces the
    model's own list of the cancers, whose probabilities add up to the risk.
    """
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    import uvicorn

    from dermtail.web.guard import Access
    from dermtail.web.queue import Queue
    from dermtail.web.routes import create_app
    from dermtail.web.service import PredictionService

    access, loaded = Access(host, token), load(model, device=device, precision=precision)
    options = DecisionOptions(cost, rewards, prevalence, coverage, encodings=parse_encodings(encoding))
    with _listening(host, port) as listener:
        service = PredictionService(loaded.predictor(options), malignant)
        app = create_app(service, Queue(service), access)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="error", lifespan="off", ws="none"))
        with suppress(KeyboardInterrupt):
            ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
            server.run([listener])


def _listening(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise DermtailError(f"There is no port {port}. Give one from 0 to 65535.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise DermtailError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
