import zipfile

import openpyxl
import pytest
from openpyxl.styles import PatternFill

from dermtail import DermtailError
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.data.tables import table as tables
from dermtail.data.tables.table import read_table
from dermtail.fusion.costs import load_costs
from dermtail.fusion.prevalence import load_prevalence


@pytest.fixture
def read(write):
    return lambda text: read_labels([write(text) if isinstance(text, str) else text], Reading(), "auto")


def workbook(file, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(file)
    return file


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#NAME?", "#NV", "#¡VALOR!", "Err:502", "#####"])
def test_an_error_is_no_class_patient_or_age(read, caplog, error):
    labels = read(f"image,label,patient,age\na,NA,{error},{error}\nb,#1,{error},50\nc,{error},p,50\nd,NA,q,50\n")
    assert (labels.classes, labels.groups.tolist()) == (("#1", "NA"), [0, 1, 2])
    assert labels.traits["age"].tolist() == ["unknown", "45 to 59", "45 to 59"]
    assert f"row 4: 'label' holds a spreadsheet's error ({error})" in caplog.text


def test_ids_are_as_the_sheet_shows_them(read, tmp_path):
    def padded(sheet):
        sheet["A2"].number_format = sheet["A3"].number_format = "0000"

    assert read(workbook(tmp_path / "a.xlsx", [["image", "label"], [1, "a"], [12.0, "b"], [7, "a"]], padded)).ids == (
        "0001",
        "0012",
        "7",
    )


@pytest.mark.parametrize("row", ["1.23457E+11,a,p", "x,a,2E+15"])
def test_rounded_ids_are_refused(read, tmp_path, row):
    with pytest.raises(DermtailError, match=r"row 2.*has rounded"):
        read(f"image,label,patient\n{row}\ny,b,q\n")
    with pytest.raises(DermtailError, match=r"row 2.*has rounded"):
        read(workbook(tmp_path / "a.xlsx", [["image", "label", "patient"], ["x", "a", 1234567890123450000]]))


@pytest.mark.parametrize(("yes", "no"), [("X", ""), ("x", "-"), ("✓", ""), ("Yes", "no")])
def test_classes_marked_in_columns(read, yes, no):
    labels = read(f"image,Nevus,Melanoma\na,{yes},{no}\nb,{no},{yes}\nc,{yes},{no}\n")
    assert (labels.classes, labels.targets.tolist()) == (("Nevus", "Melanoma"), [0, 1, 0])
    assert read(f"image,a,b,smoker\nx,1,0,{yes}\ny,0,1,{no}\n").classes == ("a", "b")


def test_a_point_among_whole_numbers_is_in_doubt(write):
    with pytest.raises(DermtailError, match=r"'6\.705' could be thousands"):
        load_prevalence(write("class,n\nnv,6.705\ndf,115\n"), ["nv", "df"])
    with pytest.raises(DermtailError, match=r"'5\.000' could be thousands"):
        load_costs(write("true,nv,df\nnv,0,5.000\ndf,1,0\n"), ["nv", "df"])
    assert load_prevalence(write("class,n\nnv,1.500\ndf,0.5\n"), ["nv", "df"]).tolist() == [0.75, 0.25]


@pytest.mark.parametrize("amount", ["$300", "€ 300", "EUR 300", "300 €", "~300", "(300)", "R$300"])
def test_a_column_of_amounts_is_never_passed_over(write, amount):
    with pytest.raises(DermtailError, match="row 2, 'excise'"):
        load_costs(write(f"true,dismiss,watch,excise\nmel,9,5,{amount}\nnv,0,1,{amount}\n"), ["mel", "nv"])


def test_a_column_of_text_is_named(write, notes):
    costs = load_costs(write("true,dismiss,watch,code\nmel,9,5,C43.9\nnv,0,1,D22\n"), ["mel", "nv"])
    assert costs.choices == ("dismiss", "watch")
    assert "no numbers under code" in notes.warnings[0]


@pytest.mark.parametrize(
    ("column", "known", "unknown"),
    [
        ("fitzpatrick_scale", "3", ["-1", "0", "99"]),
        ("Phototype", "III", ["not reported", "9"]),
        ("fitzpatrick_skin_type", "FST3", ["NONE_IDENTIFIED"]),
        ("monk_skin_tone", "9", ["-1"]),
        ("skin_tone_class", "0", ["-1"]),
    ],
)
def test_published_skin_tones(read, column, known, unknown):
    rows = "".join(f"i{at},a,{cell}\n" for at, cell in enumerate([known, *unknown]))
    assert read(f"image,label,{column}\n{rows}").traits["skin tone"].tolist() == [known] + ["unknown"] * len(unknown)


def test_a_formatted_cell_far_away_makes_no_rows(tmp_path):
    def coloured(sheet):
        sheet["XFD1048576"].fill = PatternFill("solid", "FFFF00")

    file = workbook(tmp_path / "a.xlsx", [["image", "label"], ["a", 1.5]], coloured)
    assert tables.sheet_rows(file) == [("image", "label"), ("a", "1.5")]


def test_a_workbook_past_the_limit_is_refused_before_it_is_parsed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b"<row></row>" * 5_000_002)
    with pytest.raises(DermtailError, match="limit of 5,000,000"):
        read_table(tmp_path / "a.xlsx")
