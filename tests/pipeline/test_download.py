import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError

IMAGES = "/2018/ISIC2018_Task3_Training_Input.zip"


def archive(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as opened:
        for name, content in members.items():
            opened.writestr(name, content)
    return stream.getvalue()


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        server, start = self.server, 0
        if self.path not in server.files:
            return self.send_error(404)
        content = server.files[self.path]
        tag = f'"{hash(content)}"'
        if server.ranges and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        server.starts.append((self.path, start))
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start : server.cut if self.path == IMAGES else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def host(lesions, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    table = pd.read_csv(lesions / "labels.csv", index_col="image")
    truth, groups = pd.get_dummies(table.label).astype(float).to_csv(), table.lesion_id.to_csv().encode()
    images = {f"Input/{file.name}": file.read_bytes() for file in (lesions / "images").iterdir()}
    by_lesion = pd.get_dummies(table.groupby("lesion_id").label.first()).astype(float)
    server = HTTPServer(("127.0.0.1", 0), Host)
    server.files = {
        IMAGES: archive(images | {"Input/LICENSE.txt": "licence", "__MACOSX/._a.jpg": ""}),
        "/2018/ISIC2018_Task3_Training_GroundTruth.zip": archive({"Truth/Truth.csv": truth}),
        "/2018/ISIC2018_Task3_Training_LesionGroupings.csv": groups,
        "/2019/ISIC_2019_Training_Input.zip": archive(images),
        "/2019/ISIC_2019_Training_GroundTruth.csv": truth.encode(),
        "/2019/ISIC_2019_Training_Metadata.csv": groups,
        "/milk10k/MILK10k_Training_Input.zip": archive(
            {f"{table.lesion_id[name[6:-4]]}/{name[6:]}": each for name, each in images.items()}
        ),
        "/milk10k/MILK10k_Training_GroundTruth.csv": by_lesion.to_csv().encode(),
        "/milk10k/MILK10k_Training_Metadata.csv": table.lesion_id.rename_axis("isic_id").to_csv().encode(),
    }
    server.cut, server.ranges, server.starts, server.url = None, True, [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.jpg")}


@pytest.mark.parametrize(("name", "size"), [("isic2018", "2.8 GB"), ("isic2019", "9.8 GB"), ("milk10k", "0.3 GB")])
def test_train_takes_the_folder_with_no_other_flags(host, run, lesions, tmp_path, name, size):
    status, _, notes = run("download", name, tmp_path / "data", "--mirror", host.url)
    assert (status, "CC BY-NC 4.0" in notes, size in notes) == (0, True, True)
    result = dermtail.train(tmp_path / "data", recipe=lesions / "tiny.toml", settings={"epochs": 1}, out=tmp_path / "m")
    assert result.val.unit == "lesion"
    assert len(pd.read_csv(result.records / "split.csv")) == len(pd.read_csv(lesions / "labels.csv"))
    assert not list((tmp_path / "data").rglob("*.zip"))
    dermtail.download(name, tmp_path / "data", mirror=host.url)
    assert len(host.starts) == 3


@pytest.mark.parametrize(("change", "start"), [("nothing", 5000), ("no ranges", 0), ("the file", 0)])
def test_a_broken_transfer_resumes_or_restarts(host, lesions, tmp_path, change, start):
    host.cut = 5000
    with pytest.raises(DermtailError, match=r"5,000 of .* again"):
        dermtail.download("isic2018", tmp_path, mirror=host.url)
    with pytest.raises(DermtailError, match="not finished"):
        dermtail.split(tmp_path)
    host.cut, host.ranges = None, change != "no ranges"
    if change == "the file":
        host.files[IMAGES] = host.files["/2019/ISIC_2019_Training_Input.zip"]
    dermtail.download("isic2018", tmp_path, mirror=host.url)
    assert host.starts[3:] == [(IMAGES, start)]
    assert contents(tmp_path / "images") == contents(lesions / "images")


@pytest.mark.parametrize("name", ["../../../outside.jpg", "..\\outside.jpg", "C:/outside.jpg", "{}/outside.jpg"])
def test_an_archive_cannot_write_outside_its_folder(host, tmp_path, name):
    host.files[IMAGES] = archive({"a.jpg": "a", name.format(tmp_path): "b"})
    with pytest.raises(DermtailError, match="points outside"):
        dermtail.download("isic2018", tmp_path / "data", mirror=host.url)
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize("path", [IMAGES, "/2018/ISIC2018_Task3_Training_LesionGroupings.csv"])
def test_a_damaged_file_is_fetched_again(host, lesions, tmp_path, path):
    good = host.files[path]
    host.files[path] = good[:500] + bytes(20) + good[520:] if path == IMAGES else b"<html>Sign in</html>"
    with pytest.raises(DermtailError, match="again"):
        dermtail.download("isic2018", tmp_path, mirror=host.url)
    host.files[path] = good
    dermtail.download("isic2018", tmp_path, mirror=host.url)
    assert contents(tmp_path / "images") == contents(lesions / "images")


def test_somebody_elses_folder_is_refused(host, write, tmp_path):
    write("mine", "notes.txt")
    with pytest.raises(DermtailError, match="holds other files"):
        dermtail.download("isic2018", tmp_path, mirror=host.url)
    assert ([file.name for file in tmp_path.iterdir()], host.starts) == (["notes.txt"], [])
