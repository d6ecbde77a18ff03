"""``dermtail serve``."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from dermtail import notes
from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError, require_extra
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.model import ModelInput, folder_of
from dermtail.model.options import DecisionOptions
from dermtail.model.predictor import Predictor
from dermtail.notes import log


@notes.gathering()
def serve(
    model: ModelInput,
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
    """Serve the web page and the HTTP API, until the process is interrupted.

    Args:
        model: The model folder, or a loaded model.
        host: The address to listen on. Any but a loopback address needs a `token`.
        port: The port; 0 takes a free one.
        token: A secret of 8 or more ASCII characters, which clients must send. By default it is read from
            `DERMTAIL_TOKEN`.
        cost: Costs to decide by in place of the model's own: a name, as for `train`, or a table.
        rewards: In place of `cost`, a table in which higher is better.
        prevalence: The prevalence of the new images: a dictionary, a table `class,prevalence`, or a source's name. By
            default, that of the model's validation images.
        coverage: How often the conformal sets hold the true class.
        malignant: The classes whose probabilities add up to the risk, in place of the model's own cancers.
        encoding: The tables' text encoding, such as `"cp1252"`, or `"FILE=NAME"` for one table. The default is UTF-8.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        precision: `"auto"` (16 bits where that is fast), `"float32"` or `"float16"`. By default, as the model was
            trained.
        ready: Called with the page's address, once the server listens. By default the address is logged.

    Raises:
        DermtailError: The extra `serve` is missing, the model takes no images, the port is taken, or a token is needed.
    """
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    import uvicorn

    from dermtail.web.guard import Access
    from dermtail.web.queue import Queue
    from dermtail.web.routes import create_app
    from dermtail.web.service import PredictionService

    access = Access(host, token or os.environ.get("DERMTAIL_TOKEN") or None)
    options = DecisionOptions(
        cost, rewards, prevalence, coverage, encodings=parse_encodings(encoding), malignant=malignant
    )
    with _listening(host, port) as listener:
        service = PredictionService(Predictor(folder_of(model, device, precision), options))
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
