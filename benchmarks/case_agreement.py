"""How far the command line, the HTTP API and ONNX lie from Python for a model of lesions, in float32.

python benchmarks/case_agreement.py MODEL IMAGES CASES_TABLE

The table has MILK10k's columns. Its first 24 lesions are used, and in turn they lack nothing, an image, or metadata.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from agreement import square
from serving import served

import dermtail

COLUMNS = {"age": "age_approx", "sex": "sex", "site": "site"}


def with_gaps(table):
    turn = pd.factorize(table.lesion_id)[0]
    table, turn = table[turn < 24].copy(), turn[turn < 24] % 6
    table.loc[(turn == 3) | (turn == 4), "age_approx"] = np.nan
    table.loc[turn == 4, ["sex", "site"]] = np.nan
    deep = table.image_type == "dermoscopic"
    return table[~((turn == 1) & deep) & ~((turn == 2) & ~deep)]


def command_line(model, table, cases, work):
    table.to_csv(work / "cases.csv", index=False)
    options = ["--cases", work / "cases.csv", "--out", work / "p.csv", "--precision", "float32"]
    subprocess.run([sys.executable, "-m", "dermtail", "predict", model, *table.file, *options], check=True)
    found = pd.read_csv(work / "p.csv", keep_default_na=False)
    return found.select_dtypes(float).to_numpy(), found.decision


def api(model, table, cases, work):
    answers = []
    with served(model, "--precision", "float32") as (_, client):
        for case in cases:
            files = [(modality, (file.name, file.read_bytes())) for modality, file in case.images.items()]
            answers.append(client.post("predict", files=files, data=case.metadata).raise_for_status().json())
    return [list(each["probabilities"].values()) for each in answers], [each["decision"] for each in answers]


def onnx(model, table, cases, work):
    session = onnxruntime.InferenceSession(dermtail.export(model, out=work / "model.onnx"))
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    probabilities, decisions = [], []
    for case in cases:
        feed = {
            each["name"]: np.stack([square(file, each["size"]) for file in case.images.values()])
            for each in about["inputs"]
        }
        feed["modality"] = np.array([about["modalities"].index(name) for name in case.images])
        feed["metadata"] = np.array([code(field, case.metadata) for field in about["metadata"]], np.float32)
        shares, _, decision, _ = session.run(None, feed)
        probabilities.append(shares[0])
        decisions.append(about["choices"][decision[0]])
    return probabilities, decisions


def code(field, values):
    if field["name"] not in values:
        return np.nan
    return field["categories"].index(values[field["name"]]) if field["categories"] else float(values[field["name"]])


if __name__ == "__main__":
    model, folder = Path(sys.argv[1]), Path(sys.argv[2])
    table = with_gaps(pd.read_csv(sys.argv[3]))
    table["file"] = [folder / f"{image}.jpg" for image in table.isic_id]
    cases = []
    for lesion, rows in table.groupby("lesion_id", sort=False):
        values = {name: str(rows[column].iloc[0]) for name, column in COLUMNS.items() if rows[column].notna().all()}
        cases.append(dermtail.Case(lesion, dict(zip(rows.image_type, rows.file, strict=True)), values))
    ours = dermtail.load(model, precision="float32").predict(cases)
    print("| Route | Largest difference | Other decisions |")
    for route in (command_line, api, onnx):
        with tempfile.TemporaryDirectory() as scratch:
            shares, decided = map(np.array, route(model, table, cases, Path(scratch)))
        others = (decided != ours.decisions).sum()
        print(f"| {route.__name__} | {abs(shares - ours.probabilities).max():.1e} | {others} |", flush=True)
