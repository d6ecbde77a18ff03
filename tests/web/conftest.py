import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

import dermtail


@pytest.fixture(scope="session")
def serving():
    """Run ``dermtail.serve`` on a free loopback port, and yield a client of it."""

    @contextmanager
    def serving(model, **options):
        servers, addresses, ready = [], [], threading.Event()

        class Stoppable(uvicorn.Server):
            def __init__(self, config):
                super().__init__(config)
                servers.append(self)

        options |= {"port": 0, "ready": lambda address: (addresses.append(address), ready.set())}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(uvicorn, "Server", Stoppable)
            (thread := threading.Thread(target=dermtail.serve, args=[model], kwargs=options, daemon=True)).start()
            assert ready.wait(120)
        try:
            with httpx.Client(base_url=addresses[0], trust_env=False, timeout=60) as client:
                yield client
        finally:
            servers[0].should_exit = True
            thread.join()

    return serving
