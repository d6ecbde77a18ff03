"""Each kind of table, saved as clinics save it, gives the clean file's result."""

import openpyxl
import pytest

import dermtail

CLASSES = ["nævus", "MEL", "=other"]
TABLES = {
    "labels": [["image", "label", "lesion_id"], *([f"00{at}", CLASSES[at % 3], f"L{at % 18}"] for at in range(36))],
    "split": [["image", "split"], *([f"00{at}", "test" if at % 18 < 9 else "train"] for at in range(36))],
    "predictions": [
        ["image", *CLASSES],
        *([f"00{at}", 0.05 * (at % 11), 0.6 - 0.05 * (at % 11), 0.4] for at in range(36)),
    ],
    "costs": [["true", *CLASSES], [CLASSES[0], 0, 1.5, 1], [CLASSES[1], 9.5, 0, 4], [CLASSES[2], 2, 2, 0.25]],
    "prevalence": [["class", "prevalence"], *zip(CLASSES, [0.9, 0.025, 0.075], strict=True)],
}


def text(rows, separator=",", decimal=".", cell="{}"):
    cells = ([f"{round(c, 6)}".replace(".", decimal) if isinstance(c, float) else c for c in row] for row in rows)
    return "".join(separator.join(map(cell.format, row)) + "\n" for row in cells)


def recased(rows):
    return [[cell.swapcase() if isinstance(cell, str) else cell for cell in row] for row in rows]


WAYS = {
    "semicolons": lambda rows: text(rows, ";", ",").encode(),
    "tabs": lambda rows: text(rows, "\t").encode(),
    "byte-order mark": lambda rows: text(rows).replace("\n", "\r\n").encode("utf-8-sig"),
    "title": lambda rows: ("Skin clinic\n\n" + text(rows)).encode(),
    "empty rows": lambda rows: text(rows).replace("\n", "\n,,\n").encode(),
    "spaces": lambda rows: text(rows, cell=" {} ").encode(),
    "case": lambda rows: text(recased(rows)).encode(),
    "cp1252": lambda rows: text(rows).encode("cp1252"),
    "utf-16": lambda rows: text(rows, "\t").encode("utf-16"),
}


def save_workbook(rows, path):
    book = openpyxl.Workbook()
    for row in (["Skin clinic"], [], *rows):
        book.active.append(row)
        for cell in book.active[book.active.max_row]:
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    book.save(path)
    return path


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    for kind, rows in TABLES.items():
        (folder / f"{kind}.csv").write_text(text(rows), encoding="utf-8")
    files = {kind: folder / f"{kind}.csv" for kind in TABLES}
    return files, dermtail.load(dermtail.fuse(files["predictions"], files["labels"], out=folder / "model").model)


def outcome(files, model, table, encoding=()):
    scores = dermtail.evaluate(
        files["predictions"], files["labels"], split=files["split"], cost=files["costs"], encoding=encoding
    )
    moved = model.predict(table, cost=files["costs"], prevalence=files["prevalence"], encoding=encoding)
    return (
        scores.n,
        scores.groups,
        scores.total_cost,
        scores.confusion,
        moved.probabilities.round(9).tolist(),
        [name.lower() for name in moved.decisions],
    )


@pytest.mark.parametrize("way", [*WAYS, "xlsx"])
@pytest.mark.parametrize("kind", TABLES)
def test_the_result_is_the_clean_files(clean, write, tmp_path, kind, way):
    (files, model), rows = clean, TABLES[kind]
    file = save_workbook(rows, tmp_path / "t.xlsx") if way == "xlsx" else write(WAYS[way](rows))
    encoding = f"{file}={way}" if way in ("cp1252", "utf-16") else ()
    assert outcome(files | {kind: file}, model, files["predictions"], encoding) == outcome(
        files, model, files["predictions"]
    )


def test_a_bare_encoding_is_for_typed_tables_and_the_message_names_the_flag(clean, write, run):
    files, labels = clean[0], write(WAYS["utf-16"](TABLES["labels"]))
    status, _, error = run("evaluate", files["predictions"], "--truth", labels)
    assert (status, "--encoding" in error) == (2, True)
    expected = run("evaluate", files["predictions"], "--truth", files["labels"], "--json")[1]
    assert run("evaluate", files["predictions"], "--truth", labels, "--encoding", "utf-16", "--json")[1] == expected
    assert (
        "no text encoding 'rot13'" in run("evaluate", files["predictions"], "--truth", labels, "--encoding", "rot13")[2]
    )


@pytest.mark.parametrize("title", [["Skin clinic", "March 2024"], ["Exported", "2024-03-01", ""]])
def test_a_title_of_two_cells_is_passed_over(write, title):
    clean, titled = (dermtail.split(labels=write(text(top + TABLES["labels"]))) for top in ([], [title]))
    assert titled.table() == clean.table()


def test_merged_cells_name_the_patient_of_every_row(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in [["Clinic"], ["Patient No", "image", "dx"], *([at // 2, f"i{at:02}", "ab"[at % 2]] for at in range(12))]:
        sheet.append(row)
    for block in ["A1:C1", *(f"A{row}:A{row + 1}" for row in range(3, 15, 2))]:
        sheet.merge_cells(block)
    book.save(tmp_path / "a.xlsx")
    assert dermtail.split(labels=tmp_path / "a.xlsx").labels.groups.tolist() == [at // 2 for at in range(12)]
