import io
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import dermtail
from dermtail.web.guard import Access
from dermtail.web.service import PredictionService


@pytest.fixture(scope="module")
def client(serving, frozen):
    with serving(frozen.model) as client:
        yield client


@pytest.fixture
def images(lesions):
    return sorted(lesions.glob("images/*"))[:24]


def send(client, content, name="x.jpg", **options):
    return client.post("predict", files={"image": (name, content)}, **options)


def test_concurrent_uploads_of_one_name_get_their_own_answers_as_predict_gives_them(client, frozen, images):
    expected = dermtail.predict(frozen.model, images, coverage=0.9)
    with ThreadPoolExecutor(16) as pool:
        contents = [b"junk", *(file.read_bytes() for file in images)]
        bad, *good = pool.map(lambda at: send(client, contents[at], params={"explain": at % 2}), range(25))
    assert bad.status_code == 415
    prevalence = np.array([*dermtail.load(frozen.model).prevalence.values()])
    for at, case in enumerate(response.json() for response in good):
        row = expected.probabilities[at]
        assert (case["risk"], case["refer"]) == (pytest.approx(expected.risk[at], abs=1e-4), expected.refer[at])
        assert case["probabilities"] == pytest.approx(dict(zip(expected.classes, row, strict=True)), abs=1e-4)
        assert [*case["expected_costs"].values()] == pytest.approx(
            (row / prevalence).sum() - row / prevalence, abs=0.01
        )
        assert (case["decision"], case["warning"]) == (expected.decisions[at], expected.warnings[at])
        assert case["set"] == np.array(expected.classes)[expected.sets[at]].tolist()
        assert (case["risk"], case["seen"]) == (case["probabilities"]["synthetic-ragged"], expected.seen[at])
        assert bool(case["heat_map"]) == (at % 2 == 0)


def test_bad_uploads_get_a_clear_refusal_and_free_their_place(client, images):
    jpeg = images[0].read_bytes()
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    endless = [b'--b\r\nContent-Disposition: form-data; name="image"; filename="x"\r\n\r\n', *[bytes(10**6)] * 51]
    for response, status, cause in [
        (send(client, b"%PDF-1.7", "letter.pdf"), 415, "letter.pdf: not an image"),
        (send(client, b""), 415, "is empty"),
        (send(client, jpeg[: len(jpeg) - 200]), 415, "truncated"),
        (send(client, bytes(50 * 10**6 + 1)), 413, "50 MB"),
        (send(client, bytes(51 * 10**6)), 413, "50 MB"),
        (client.post("predict", content=iter(endless), headers=form), 413, "50 MB"),
        (client.post("predict", content=jpeg), 415, "multipart"),
        (client.post("predict", content=b"junk", headers=form), 400, "malformed"),
        (client.post("predict", files=[("image", jpeg), ("image", jpeg)]), 400, "several files"),
        (client.post("predict", files={"image": (None, "text")}), 400, "no file"),
    ]:
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    assert client.get("health").json() == {"status": "ok", "waiting": 0, "places": 32}


def test_a_large_upload_never_reaches_the_disk(client, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    Image.new("RGB", (1500, 1500), "white").save(stream := io.BytesIO(), "BMP")
    assert send(client, stream.getvalue()).json()["warning"] == "unfamiliar image"


def test_a_full_queue_answers_at_once_and_loses_nothing(client, images, monkeypatch):
    gate, answer, jpeg = threading.Event(), PredictionService.__call__, images[0].read_bytes()
    monkeypatch.setattr(PredictionService, "__call__", lambda *given: gate.wait(60) and answer(*given))
    with ThreadPoolExecutor(32) as pool:
        waiting = [pool.submit(send, client, jpeg) for _ in range(32)]
        while client.get("health").json()["waiting"] < 32 and not any(each.done() for each in waiting):
            time.sleep(0.02)
        refused = send(client, jpeg)
        gate.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert {each.result().status_code for each in waiting} == {200}


def test_a_failed_batch_leaves_the_server_working(client, images, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PredictionService, "__call__", lambda *_: 1 / 0)
        assert send(client, images[0].read_bytes(), headers={"Connection": "close"}).status_code == 500
    assert send(client, images[0].read_bytes()).status_code == 200


def test_only_this_machines_names_and_pages_are_answered(client):
    hosts = {"localhost:1": 200, "[::1]:80": 200, "site.invalid": 400, "127.0.0.1.site.invalid": 400, "[": 400}
    assert {host: client.get("health", headers={"Host": host}).status_code for host in hosts} == hosts
    assert send(client, b"", headers={"Origin": "https://site.invalid"}).status_code == 403
    assert [client.get(path).status_code for path in ("", "docs", "page/routes.py")] == [200, 404, 404]


def test_the_openapi_document_has_the_routes_and_their_refusals(client):
    paths = client.get("openapi.json").json()["paths"]
    assert set(paths) == {"/health", "/model", "/predict"}
    assert {"200", "413", "415", "503"} < set(paths["/predict"]["post"]["responses"])


def test_a_token_guards_the_model_but_not_the_health_route(serving, frozen, images, monkeypatch):
    monkeypatch.setenv("DERMTAIL_TOKEN", "a-long-secret")
    with serving(frozen.model) as client:
        assert [client.get(path).status_code for path in ("health", "model")] == [200, 401]
        for token, status in (("another-one", 401), ("a-long-secret", 200)):
            sent = send(client, images[0].read_bytes(), headers={"Authorization": f"Bearer {token}"})
            assert sent.status_code == status


def test_another_address_needs_a_token_and_then_takes_any_host():
    with pytest.raises(dermtail.DermtailError, match="needs a token"):
        Access("0.0.0.0")
    with pytest.raises(dermtail.DermtailError, match="8 or more"):
        Access("0.0.0.0", "")
    assert Access("0.0.0.0", "a-long-secret").objection({"host": "clinic.invalid"}) is None


def test_a_taken_port_and_a_model_without_networks_are_named(frozen, fused, run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, said = run("serve", frozen.model, "--port", taken.getsockname()[1])
    assert (status, "Cannot listen" in said) == (2, True)
    assert "has no networks" in run("serve", fused.model, "--port", 0)[2]
