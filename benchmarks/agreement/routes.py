"""How far the command line, the HTTP API and ONNX lie from Python, in float32.

A model of images predicts the first of ISIC 2018's test images. A model of lesions, such as `--model milk`, predicts
MILK10k's first lesions, which in turn lack nothing, an image, or metadata.
"""

import json

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image

import dermtail
from benchmarks.runner import row, with_files

QUICK = {"model": "milk", "count": 6, "routes": ("command_line", "api")}  # Exporting would take half a minute.
COLUMNS = {"age": "age_approx", "sex": "sex", "site": "site"}


def lesions_with_gaps(run, count):
    """The cases, and the arguments that give them to `predict`."""
    table = pd.read_csv(run.milk / "MILK10k_Training_Metadata.csv").rename(columns={"isic_id": "image"})
    turn = pd.factorize(table.lesion_id)[0]
    table, turn = table[turn < count].copy(), turn[turn < count] % 6
    table["age_approx"] = table.age_approx.mask((turn == 3) | (turn == 4))
    table.loc[turn == 4, ["sex", "site"]] = np.nan
    deep = table.image_type == "dermoscopic"
    table = table[~((turn == 1) & deep) & ~((turn == 2) & ~deep)]
    table.to_csv(run.out / "cases.csv", index=False)
    cases, table = [], with_files(table, run.milk)
    for lesion, rows in table.groupby("lesion_id", sort=False):
        values = {name: str(rows[column].iloc[0]) for name, column in COLUMNS.items() if rows[column].notna().all()}
        cases.append(dermtail.Case(lesion, dict(zip(rows.image_type, rows.file, strict=True)), values))
    return cases, [*table.file, "--cases", run.out / "cases.csv"]


def command_line(run, model, arguments):
    (out := run.out / "predictions.csv").unlink(missing_ok=True)
    run.command("predict", model.path, *arguments, "--out", out, "--precision", "float32")
    table = pd.read_csv(out, keep_default_na=False)
    return table[list(model.classes)].to_numpy(), table.decision, table.warning != ""


def api(run, model, cases):
    answers = []
    with run.served(model.path, "float32") as (client, _):
        for case in cases:
            images, values = (case.images, case.metadata) if isinstance(case, dermtail.Case) else ({"image": case}, {})
            files = [(modality, (file.name, file.read_bytes())) for modality, file in images.items()]
            answers.append(client.post("predict", files=files, data=values).raise_for_status().json())
    table = pd.DataFrame(answers)
    return [list(each.values()) for each in table.probabilities], table.decision, table.warning != ""


def onnx(run, model, cases):
    session = onnxruntime.InferenceSession(dermtail.export(model.path, out=run.out / "model.onnx"))
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    answers = []
    for case in cases:
        feed, files = {}, [case]
        if isinstance(case, dermtail.Case):
            files = case.images.values()
            feed["modality"] = np.array([about["modalities"].index(name) for name in case.images])
            feed["metadata"] = np.array([code(field, case.metadata) for field in about["metadata"]], np.float32)
        feed |= {each["name"]: np.stack([square(file, each["size"]) for file in files]) for each in about["inputs"]}
        shares, _, decision, unfamiliar = session.run(None, feed)[:4]
        answers.append((shares[0], about["choices"][decision[0]], unfamiliar.any()))
    return zip(*answers, strict=True)


def square(file, size):
    image = Image.open(file).convert("RGB")
    left, top = ((side - min(image.size)) // 2 for side in image.size)
    return image.crop((left, top, left + min(image.size), top + min(image.size))).resize((size, size))


def code(field, values):
    if field["name"] not in values:
        return np.nan
    return field["categories"].index(values[field["name"]]) if field["categories"] else float(values[field["name"]])


def main(run, model="ham", count=200, routes=("command_line", "api", "onnx")):
    model = dermtail.load(run.model(model), precision="float32")
    if model.metadata:
        cases, arguments = lesions_with_gaps(run, count)
    else:
        cases = arguments = sorted(run.data.glob("isic2018-test/images/*.jpg"))[:count]
    ours = model.predict(cases)
    row("Route", "Largest difference", "Other decisions", "Other warnings")
    known = {"command_line": (command_line, arguments), "api": (api, cases), "onnx": (onnx, cases)}
    for route, given in map(known.get, routes):
        shares, decided, warned = map(np.array, route(run, model, given))
        others = (decided != ours.decisions).sum(), (warned != (np.array(ours.warnings) != "")).sum()
        row(route.__name__, f"{abs(shares - ours.probabilities).max():.1e}", *others)
