"""Work across three hosts, in network namespaces: a head that computes nothing, and two workers of one core.

`predict` is timed on one worker and on two, with --model on --images synthetic JPEGs of 600 × 450; the ratio needs
three idle cores. Then, on tiny synthetic data: a study of --study seeds runs, a client calls the server directly and
through nginx, a worker is killed in `train`, and a link is cut in `predict`. Each result must equal one process's.
Needs Linux, root, iproute2 and curl. Quick mode has no timing and no study.
"""

import json
import os
import pickle
import queue
import secrets
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import dermtail
from benchmarks.runner import command_line, records
from benchmarks.scale.namespaces import hosts
from benchmarks.speed.photographs import write_photographs
from dermtail.data.synthetic import write_synthetic

QUICK = {"images": 0, "study": 0}
ROOT = Path(__file__).parents[2]
TINY = {"backbone": "test_resnet", "weights": "random", "size": 16, "layers": [2, 4], "views": 1, "epochs": 1}
NGINX = """
pid {folder}/nginx.pid; user root; events {{}}
http {{
    access_log off; client_max_body_size 100m;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{ listen 8080; location /skin/ {{ proxy_pass {server}; proxy_set_header Host $http_host; }} }}
}}
"""
# Ray would take a minute to notice a silent node, and gives its workers a low priority.
RAY = {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "2", "RAY_worker_niceness": "0"}


def check(claim, holds):
    print(f"{claim}: {'yes' if holds else 'NO'}", flush=True)
    if not holds:
        sys.exit(1)


def once_under_way(task, event):
    """A callback of progress that sets off the event when the task has its first result."""
    left = [event]
    return lambda step: left.pop()() if left and step.task == task and 0 < step.done < step.total else None


def timed(model, folder, address):
    """Images a second, once the workers have imported torch."""
    files = sorted(folder.iterdir())
    dermtail.predict(model, files[: max(1, len(files) // 4)], ray=address)
    start, processor = time.perf_counter(), time.process_time()
    dermtail.predict(model, files, ray=address)
    rate, own = len(files) / (time.perf_counter() - start), 1000 * (time.process_time() - processor) / len(files)
    print(f"{rate:.2f} images a second; the head takes {own:.1f} ms of processor an image", flush=True)
    return rate


def serve(model, image, expected, head, proxy, client):
    token, ready = secrets.token_hex(), queue.Queue()
    options = {"host": head.address, "port": 0, "token": token, "ready": ready.put}
    threading.Thread(target=dermtail.serve, args=[model], kwargs=options, daemon=True).start()
    ways = {"directly": ready.get(timeout=300)}
    if shutil.which("nginx"):
        (file := proxy.folder / "nginx.conf").write_text(NGINX.format(folder=proxy.folder, server=ways["directly"]))
        proxy.start("nginx", "-c", file, "-e", proxy.folder / "nginx.log").wait()
        ways["through nginx under /skin/"] = f"http://{proxy.address}:8080/skin/"
    else:
        print("nginx is not installed, so no proxy is tried.")

    def call(url, *words):
        command = ["curl", "-s", "--max-time", "120", "-w", "%{http_code}", *words, url]
        text = client.start(*command, stdout=subprocess.PIPE, text=True).communicate()[0]
        return int(text[-3:]), text[:-3]

    for way, url in ways.items():
        upload = (f"{url}predict", "-F", f"image=@{image}")
        status, text = call(*upload, "-H", f"Authorization: Bearer {token}")
        is_right = status == 200 and abs(list(json.loads(text)["probabilities"].values()) - expected).max() < 1e-4
        statuses = [call(*upload)[0], call(url)[0], call(f"{url}page/main.js")[0]]
        check(f"Served {way}, and only with the token", is_right and statuses == [401, 200, 200])


def on_the_head(head, first, second, model, images, study):
    import ray

    os.chdir(head.folder)
    head.start_ray("--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
    joining = (f"--address={(address := f'{head.address}:6379')}", "--num-cpus=1")
    ray.init(address, _node_ip_address=head.address, logging_level="error", log_to_driver=False)
    first.start_ray(*joining)
    if images:
        write_photographs(Path("large"), images, 0, small=False)
        one = timed(model := dermtail.load(model, device="cpu"), Path("large/images"), address)
    second.start_ray(*joining)
    if images:
        print(f"Two workers reach {timed(model, Path('large/images'), address) / one / 2:.2f} of twice one's speed.")

    write_synthetic(Path("data"), lesions=500, size=24)
    if study:
        Path("tiny.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in TINY.items()))
        command = ["study", "leakage", "data/images", "--labels", "data/labels.csv", "--seeds", study]
        command += ["--recipe", "tiny.toml", "--duplicates", "none"]
        command_line(*command, "--out", "study-here", "--device", "cpu")
        command_line(*command, "--out", "study-there", "--ray", address)
        check("The study's table is the same", len({file.read_text() for file in Path().glob("study-*/runs.csv")}) == 1)

    def train(name, **how):
        os.environ["DERMTAIL_CACHE"] = str(head.folder / f"{name}-cache")
        settings = TINY | {"method": "cross-entropy", "distribution": 1, "hidden": 8, "folds": 2}
        options = {"recipe": "quick", "settings": settings, "duplicates": "none", "device": "cpu"}
        dermtail.train("data/images", "data/labels.csv", out=name, **options, **how)
        return (records(Path(name)) / "val.csv").read_bytes()

    def lost():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            yield {node["NodeManagerAddress"] for node in ray.nodes() if not node["Alive"]}
            time.sleep(1)

    whole, expected = train("here"), dermtail.predict("here", "data/images", device="cpu")
    serve("here", f"data/images/{expected.ids[0]}.jpg", expected.probabilities[0], head, first, second)
    broken = train("there", ray=address, progress=once_under_way("Computing features", first.kill))
    check("With a worker killed, train is the same", broken == whole and {first.address} in lost())
    first.start_ray(*joining)
    start = time.perf_counter()
    found = dermtail.predict("here", "data/images", ray=address, progress=once_under_way("Predicting", second.cut))
    print(f"predict took {time.perf_counter() - start:.0f} s.")
    is_same = found.ids == expected.ids and (found.probabilities == expected.probabilities).all()
    check("With a link cut, predict is the same", is_same and {first.address, second.address} in lost())


def main(run, model="ham", images=1024, study=2):
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_USAGE_STATS_ENABLED": "0"}
    environment = RAY | secret | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    with hosts(3) as made:
        arguments = (*made, images and run.model(model).resolve(), images, study)
        (task := made[0].folder / "task").write_bytes(pickle.dumps(arguments))
        with (log := run.out / "head.log").open("w") as stream:
            how = {"cwd": ROOT, "stdout": stream, "stderr": subprocess.STDOUT}
            status = (
                made[0]
                .start(sys.executable, "-m", __name__, task, environment=environment, **how)
                .wait(3600 if images else 900)
            )
    print(log.read_text())
    return status


if __name__ == "__main__":
    on_the_head(*pickle.loads(Path(sys.argv[1]).read_bytes()))
