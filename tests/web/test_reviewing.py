"""The page, tried as a reviewer would."""

import contextlib
import socket
import threading
import time

import pandas as pd
import pytest
from playwright.sync_api import expect

import dermtail
from dermtail.web import uploads
from dermtail.web.service import PredictionService

pytestmark = pytest.mark.slow

COMMON, RED = "synthetic-common", "synthetic-red"


@pytest.fixture(scope="module")
def images(lesions):
    return sorted(lesions.glob("images/*"))[:24:2]


def opened(page, client, images=()):
    page.goto(str(client.base_url))
    expect(page.locator("#drop")).to_be_visible()
    if images:
        page.set_input_files("#files", images)
        settled(page, len(images))


def settled(page, count):
    expect(page.locator(".case")).to_have_count(count)
    expect(page.get_by_role("status")).not_to_contain_text("aiting")


def saved(page, button, file):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    download.value.save_as(file)
    return file


def decisions(page):
    return dict(
        zip(page.locator(".name").all_text_contents(), page.locator(".decision").all_text_contents(), strict=True)
    )


def predicted(model, images, **options):
    return dict(zip((file.name for file in images), dermtail.predict(model, images, **options).decisions, strict=True))


def test_only_a_finished_valid_cost_applies_and_the_costs_can_be_saved(serving, frozen, page, images, tmp_path):
    page.set_viewport_size({"width": 360, "height": 700})
    with serving(frozen.model, cost="accuracy") as client:
        opened(page, client, images)
    before = decisions(page)
    page.get_by_text("Costs: accuracy").click()
    cell = page.get_by_label(f"Cost of deciding {COMMON} for {RED}")
    for typed in ("9,000", "9.000", "0x10", ""):
        cell.clear()
        cell.press_sequentially(typed)
        expect(page.get_by_text("in force: 1", exact=True)).to_be_visible()
        cell.press("Enter")
        expect(page.locator("#cost-problem")).to_be_visible()
        assert (decisions(page), page.locator("#cost-name").text_content()) == (before, "accuracy")
    cell.fill("9e6")
    cell.press("Tab")
    expect(page.locator("#cost-problem")).to_be_hidden()
    assert (
        before
        != decisions(page)
        == predicted(frozen.model, images, cost=saved(page, "Save the costs", tmp_path / "c.csv"))
    )
    page.locator(".scroll").evaluate("box => box.scrollLeft = 999")
    assert page.locator("#cost-table tbody th").first.bounding_box()["x"] >= 0


def test_namesakes_twins_folders_and_removal(serving, frozen, page, images, write, tmp_path):
    for name, image in {"a/IMG_1.jpg": 0, "b/img_1.JPG": 1, "b/c/again.jpg": 0, "b/c/other.jpg": 2}.items():
        write(images[image].read_bytes(), f"visit/{name}")
    write("no picture", "visit/notes.txt")
    with serving(frozen.model) as client:
        opened(page, client)
        browser = page.context.new_cdp_session(page)
        for count, folder in ((1, "visit/a"), (3, "visit")):
            for kind in ("dragEnter", "dragOver", "drop"):
                dragged = {"items": [], "files": [str(tmp_path / folder)], "dragOperationsMask": 1}
                browser.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 30, "data": dragged})
            settled(page, count)
        page.set_input_files("#files", [write(b"", "empty.jpg"), write(images[3].read_bytes()[:700], "cut.jpg")])
        expect(page.get_by_role("status")).to_contain_text("refused: 2")
    for text in (
        "again.jpg is here already, as IMG_1.jpg",
        "is called img_1 (2).JPG",
        "visit/notes.txt",
        "is empty",
        "cut short",
    ):
        expect(page.locator("#messages")).to_contain_text(text)
    page.get_by_role("button", name="Remove other.jpg").click()
    truth = pd.DataFrame({"image": ["IMG_1", "img_1 (2)"], "label": [COMMON, RED]})
    assert dermtail.evaluate(saved(page, "Download CSV", tmp_path / "cases.csv"), truth, keep_seen=True).n == 2


def test_the_page_outlasts_its_server(serving, frozen, tuned, page, images, tmp_path):
    with serving(frozen.model) as client:
        opened(page, client, images[:3])
        port = client.base_url.port
    page.set_input_files("#files", images[3:])
    expect(page.locator("#problem")).to_contain_text("does not answer")
    expect(page.get_by_role("status")).to_contain_text("waiting: 9")
    with serving(frozen.model, port=port):
        settled(page, 12)
        expect(page.locator("#problem")).to_be_hidden()
        assert (decisions(page), page.locator("#messages").text_content()) == (predicted(frozen.model, images), "")
    with serving(tuned.model, port=port, cost="accuracy", token="a-new-secret"):
        expect(page.locator("#problem")).to_contain_text("new token")
        assert len(decisions(page)) == 12
        page.keyboard.type("a-new-secret\n")
        expect(page.locator("#notes")).to_contain_text("another model or other settings")
        settled(page, 12)
    assert decisions(page) == predicted(tuned.model, images, cost="accuracy")
    assert len(pd.read_csv(saved(page, "Download CSV", tmp_path / "cases.csv")).dropna(subset=RED)) == 12


def test_a_server_that_hangs_is_reported(serving, frozen, page, images, monkeypatch):
    gate, answer = threading.Event(), PredictionService.__call__
    monkeypatch.setattr(PredictionService, "__call__", lambda *given: gate.wait(60) and answer(*given))
    page.clock.install()
    with serving(frozen.model) as client:
        opened(page, client)
        with page.expect_request("**/predict*"):
            page.set_input_files("#files", images)
        page.clock.set_system_time(time.time() + 100)
        expect(page.locator("#problem")).to_contain_text("If it has hung")
        gate.set()
        settled(page, 12)
        expect(page.locator("#problem")).to_be_hidden()


def test_cards_stay_put_while_read_and_nothing_is_lost_without_a_question(serving, frozen, page, images):
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.type), dialog.dismiss()))
    with serving(frozen.model) as client:
        opened(page, client, images[:4])
        first = list(decisions(page))
        page.locator(".case").nth(2).scroll_into_view_if_needed()
        page.set_input_files("#files", images[4:])
        settled(page, 12)
    assert list(decisions(page))[:4] == first
    page.get_by_role("button", name="Sort now").click()
    assert list(decisions(page))[:4] != first
    page.get_by_role("button", name="Clear", exact=True).click()
    assert page.locator("footer a").get_attribute("target") == "_blank"
    assert page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    assert (questions, len(decisions(page))) == (["confirm"], 12)


def test_an_upload_that_trickles_loses_its_place(serving, frozen, monkeypatch):
    monkeypatch.setattr(uploads, "_PATIENCE", 0.5)
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
    head += "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
    with serving(frozen.model) as client, socket.create_connection(("127.0.0.1", client.base_url.port), 0.1) as line:
        line.sendall(f'{head}--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'.encode())
        answer = b""
        for _ in range(300):
            line.sendall(b"x")
            with contextlib.suppress(TimeoutError):
                answer = line.recv(99)
                break
        assert answer.startswith(b"HTTP/1.1 408")
        assert client.get("/health").json()["waiting"] == 0
