import shutil
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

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

        options = {"port": 0} | options | {"ready": lambda address: (addresses.append(address), ready.set())}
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


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("There is no Chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """A page that fails its test if a script fails, or if anything is asked of another server."""
    page, faults, asked = browser.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    assert not faults
    assert all(url.startswith((page.url, "data:", "blob:")) for url in asked)
    page.close()
