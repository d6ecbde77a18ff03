import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermtail import DermtailError
from dermtail.data.tables.table import read_table, write_table


@pytest.mark.parametrize(
    "text",
    [
        "image,label,p\n007,NA,0.5\n7,None,1\n",
        "\ufeffimage,label,p\r\n007,NA,0.5\r\n7,None,1",
        "image,label,p\r007,NA,0.5\r7,None,1\r",
        "image;label;p\n007;NA;0,5\n7;None;1\n",
        "sep=;\nimage;label;p\n007;NA;0,5\n7;None;1\n",
        "image\tlabel\tp\n007\tNA\t0,5\n7\tNone\t1\n",
        "Lesions of 2024,,\n,,\nimage,label,p\n007,NA,0.5\n\n7,None,1\n,,\n",
        ',image , label,p,\n, 007 , "NA","0,5",\n,7,None,1,\n',
    ],
)
def test_tables_as_people_save_them_read_alike(write, text):
    table = read_table(write(text))
    assert table.columns == ["image", "label", "p"]
    assert table.cells[["image", "label"]].to_numpy().tolist() == [["007", "NA"], ["7", "None"]]
    assert table.numbers(["p"]).tolist() == [[0.5], [1.0]]


def test_a_workbook_keeps_text_and_row_numbers(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Clinic list"], [], ["image", "label"], ["007", "NA"], [7, 1]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    cells = read_table(tmp_path / "a.xlsx").cells
    assert cells.to_dict("index") == {4: {"image": "007", "label": "NA"}, 5: {"image": "7", "label": "1"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no table"),
        ("image,label\n", "holds no table"),
        ("image,label\na,n\xe6vus\n".encode("cp1252"), "not UTF-8.*--encoding"),
        ("image,label\na,b\n".encode("utf-16"), "not UTF-8.*--encoding"),
        ("image,label\na,b\n".encode("utf-16-le"), "not UTF-8.*--encoding"),
        ('image,label\na,"mel\nb,nv\n', "row 2: a quotation mark"),
        ("image,label\na,mel\nb,nv,atypical\n", "row 3: more cells"),
        ("image,label,Label\na,b,c\n", "More than one column of .* is named 'label'"),
    ],
)
def test_an_unreadable_table_names_the_cause(write, content, message):
    with pytest.raises(DermtailError, match=message):
        read_table(write(content))


@pytest.mark.parametrize(
    ("cell", "message"), [("1,000", "thousands"), ("1.000", "thousands"), ("nan", "not a number"), ("", "not a number")]
)
def test_a_doubtful_number_is_named_by_row_and_column(write, cell, message):
    with pytest.raises(DermtailError, match=f"row 3, 'b'.*{message}"):
        read_table(write(f"true;a;b\na;0;1\nb;5;{cell}\n")).numbers(["a", "b"])


def test_formulas_are_written_as_text(tmp_path):
    write_table(tmp_path / "a.csv", ["image", "=x"], [["@SUM(1)", -1.5], ["-a", "+b"]])
    assert (tmp_path / "a.csv").read_text() == "image,'=x\n'@SUM(1),-1.5\n'-a,'+b\n"


@given(st.lists(st.text("'=+-@a,;\"é0", min_size=1), min_size=1, max_size=5))
def test_any_written_text_reads_back(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    write_table(path, ["image", "n"], [[cell, 1] for cell in cells])
    assert read_table(path).filled("image") == cells


def test_more_than_5_million_rows_are_refused(write):
    with pytest.raises(DermtailError, match="limit of 5,000,000"):
        read_table(write("image,label\n" + "a,b\n" * 5_000_001))


@pytest.mark.parametrize("cell", ["1_0", "٣", "1e999", "inf", "1e", "1.2.3", "-"])
def test_what_only_looks_like_a_number_is_refused(write, cell):
    with pytest.raises(DermtailError, match=f"row 3, 'b': '{cell}' is not a number"):
        read_table(write(f"a,b\n1,2\n3,{cell}\n")).numbers(["a", "b"])


def test_numbers_are_read_to_their_last_digit(write):
    table = read_table(write("a;b\n0,30000000000000004;−1e-320\n+.5;1,000\n"))
    assert table.numbers(["a", "b"]).tolist() == [[0.1 + 0.2, -1e-320], [0.5, 1.0]]


def test_only_the_cells_that_need_quotes_get_them(tmp_path):
    write_table(tmp_path / "a.csv", ["a", "b"], [(0.1, -2), (None, "x"), ("x,y", -1e-7), ('5" wide', "two\nlines")])
    assert (tmp_path / "a.csv").read_text() == 'a,b\n0.1,-2\n,x\n"x,y",-1e-07\n"5"" wide","two\nlines"\n'
