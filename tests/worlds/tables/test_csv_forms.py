"""The separators, quotes, encodings and headers with which people save tables."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.worlds.table_files import PLAIN, summary
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick

GERMAN = PLAIN.replace(",", ";").replace(".", ",")
AMBIGUOUS = "x;y\n1,234;a\n2,500;a\n3;b\n4;b\n"
XY = [("x", ["0.5", "0.7", "0.5", "2"]), ("y", ["a", "b", "a", "b"])]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        GERMAN,
        GERMAN.replace("-1200", "-1.200"),
        "sep=;\r\n" + GERMAN,
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.encode("utf-32"),
        "sep=§\n" + PLAIN.replace(",", "§"),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\n\n,,\n"),
        PLAIN.replace("\n", ",,\n"),
        PLAIN.replace(",", " , "),
        PLAIN.replace(",red", ', "red"'),
        PLAIN.replace("4,blue,b", "4,blue,b,"),
        PLAIN.replace("\n,", "\nNA,").replace(",", "   "),
        PLAIN.replace("-1200.25", '"\u22121,200.25"').replace("\n,", "\nN/A,"),
        PLAIN.replace("1.5", '"1,5"').replace("-1200.25", '"-1 200,25"'),
        PLAIN.replace("1.5,red", "\uff11\uff0e\uff15,\uff32ed"),
        PLAIN.replace("-1200.25", '"($1,200.25)"'),
        "Survey of 2024\n\n" + PLAIN,
        "Survey, spring;;\n;;\n" + GERMAN,
        PLAIN.replace("\n4,", "\nsize,colour,kind\n4,"),
        "".join(f"{n},{line}\n" for n, line in zip(["", 0, 1, 2, 3], PLAIN.split(), strict=True)),
    ],
)
def test_spreadsheet_forms_read_alike(read, content):
    table = read(content)
    size, colour = table.features
    assert (size.name, table.label.name) == ("size", "kind")
    assert_array_equal(size.values, [1.5, -1200.25, np.nan, 4])
    assert (colour.categories, colour.values.tolist()) == (("blue", "red"), [1, 0, 1, 0])
    assert (table.label.categories, table.label.values.tolist()) == (("b", "é"), [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (AMBIGUOUS, "line 2, column 'x': '1,234' can be read two ways"),
        (GERMAN.replace("1,5", "1.5"), "line 3.*decimal mark"),
        (PLAIN.replace("\n4,", "\n4kg,"), "line 5.*not a number"),
        (PLAIN + "5,red\n", "line 6: 2 cells"),
        (PLAIN + '5,"dark\nred",b\n\n6,red,b,7\n', "line 9: 4 cells"),
        ("x;y\n1.250;a\n980;a\n3;b\n4;b\n", "'1.250' can be read two ways"),
        ("u,v,w\n" + "1,2,3,a\n4,5,6,b\n" * 2, "3 names for 4 columns"),
        ("u,v,w\n17,2,3,a\n40,5,6,b\n9,2,3,a\n8,5,6,b\n", "3 names for 4 columns"),
        ("x,y\n", "needs a header and rows"),
        ("x,y\n1,?\n2,?\n", "no row has a class"),
        (PLAIN + "5,red,Total\n", "only row of its class"),
        (
            PLAIN.replace(",b\n", ",Bee\n", 1).replace(",b\n", ",bee\n") + "5,red,Bee\n",
            "also spelled",
        ),
        (PLAIN.partition("\n")[2], "looks like data"),
        (PLAIN.replace("colour", "size"), "two columns are named"),
        ("", "needs a header"),
        (b"PK\x03\x04\x00\x00", "Save it as UTF-8 CSV"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(read, content, complaint):
    with pytest.raises(UserError, match=complaint):
        read(content)


def test_options_settle_it(read):
    assert [read(AMBIGUOUS, decimal=mark).features[0].values[0] for mark in ",."] == [1.234, 1234]
    assert read(PLAIN.replace(",", ":"), separator=":").label.name == "kind"
    assert read("a,b,c\n" + PLAIN, header_line=2).label.name == "kind"
    table = read(PLAIN, label="Colour", ignore=("kind",), categorical=("size",))
    assert table.label.name == "colour" and [len(each.categories) for each in table.features] == [3]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ('"12 pipe,a/rod,b/cap 3",a/nut,b', 2),
        ('"12 pipe,a/rod,b/cap,a/nut,b', 2),
        ('pin,a/rod,"b/cap,a//nut,b"/bar,b', 3),
        ('pin,a/rod,b/cap,a/nut,"b/bar,b', 5),
        ('pin,a/",b/",a/nut,b', 3),
        ('pin,a/"rod,b/"cap",a/nut,b', 3),
        ('pin, a/"rod, b/cap", a/nut, b', 3),
    ],
)
def test_rows_merged_by_a_stray_quote_are_refused(read, rows, line, separator, newline):
    with pytest.raises(UserError, match=f"line {line}: a quote joins"):
        read(f"item,kind/{rows}/".replace(",", separator).replace("/", newline))


def test_a_late_stray_quote_is_found(read):
    with pytest.raises(UserError, match="line 200002: a quote joins"):
        read("item,kind\n" + "pin,a\nrod,b\n" * 100_000 + '"nut,a\ncap",b\n')


def test_sound_quotes_and_line_breaks_are_read(read, caplog):
    table = read('item,kind\n"two\nlines",a\n3" cap,b\n"12"" pipe",a\n"a,b",b\n')
    assert summary(table)[0] == ("item", ["two lines", '3" cap', '12" pipe', "a,b"])
    assert not caplog.text


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_bad_byte_is_named_with_its_line(read, newline):
    damaged = PLAIN.encode().replace(b"4,blue", b"4,bl\xffe").replace(b"\n", newline)
    for content in damaged, b"\xef\xbb\xbf" + damaged:
        with pytest.raises(UserError, match="line 5: the byte 0xff is not UTF-8"):
            read(content)


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1251", ("да", "нет")),
        ("cp1252", ("été", "„groß“")),
        ("koi8-r", ("да", "нет")),
        ("cp1250", ("błąd", "żółty")),
        ("shift_jis", ("赤", "青")),
        ("gbk", ("红色", "蓝色")),
        ("utf-16-le", ("b", "é")),
    ],
)
def test_other_encodings_are_right_when_given_and_otherwise_refused(read, encoding, classes):
    text = "x,kind\n" + "1,{}\n2,{}\n".format(*classes) * 2
    assert read(text.encode(encoding), encoding=encoding).label.categories == classes
    assert read(text.encode("utf-8-sig"), encoding=encoding).label.categories == classes
    with pytest.raises(UserError, match='give its "encoding" in --env_kwargs'):
        read(text.encode(encoding))


@pytest.mark.parametrize("separator", " ,;\t")
@pytest.mark.parametrize("names", ["1234", "7392", ["Fiat", "Ford", "Kia", "Seat"]])
def test_row_names_from_r_are_skipped(read, separator, names):
    rows = '"{}" 0.5 "a"\n"{}" 0.7 "b"\n"{}" 0.5 "a"\n"{}" 2 "b"\n'.format(*names)
    assert summary(read(('"x" "y"\n' + rows).replace(" ", separator))) == XY
    wider = '"w" "x" "y"\n' + rows.replace('" ', '" 1 ')
    assert summary(read(wider.replace(" ", separator)))[1:] == XY


@pytest.mark.parametrize("separator", " ,;\t|")
@pytest.mark.parametrize("above", ["", "# Made on a Monday\n"])
def test_a_header_written_as_a_comment_is_read(read, tmp_path, separator, above):
    values = [[0.5, 0], [0.7, 1], [0.5, 0], [2, 1]]
    np.savetxt(tmp_path / "saved", values, delimiter=separator, header=f"x{separator}y")
    table = read(above + (tmp_path / "saved").read_text(), label="y")
    assert summary(table) == [XY[0], ("y", ["0", "1", "0", "1"])]


@pytest.mark.parametrize("above", ["# one, two, three\n", "Survey, spring\n"])
def test_a_title_as_wide_as_a_header_is_still_a_title(read, above):
    assert summary(read(above + PLAIN)) == summary(read(PLAIN))


def test_a_table_without_a_header(read, caplog):
    content = "red,big,yes\nblue,small,no\nred,small,yes\nred,big,yes\nblue,big,no\nred,tiny,yes\n"
    table = read(content, header=False)
    assert [name for name, _ in summary(table)] == ["column 1", "column 2", "column 3"]
    assert len(table.label.values) == 6 and not caplog.text
    assert read(content, header=False, label="1").label.categories == ("blue", "red")
    with pytest.raises(UserError, match=r'line 1 looks like data.*"header": false'):
        read(content)
    assert read("colour,size,yes\n" + content).label.name == "yes"


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"encoding": 8},
        {"header": "no"},
        {"separator": 1},
        {"decimal": ";"},
        {"separator": '"'},
        {"header_line": "two"},
    ],
)
def test_a_bad_option_is_named(read, options):
    with pytest.raises(UserError, match=f'"{next(iter(options))}" must be'):
        read(PLAIN, **options)


def test_odd_rows_are_handled_far_into_a_file(read):
    rows = PLAIN.partition("\n")[2] * 250
    content = PLAIN + rows + " , ,\n" + rows + "# note\n" + rows + "size ,colour,kind\n" + rows
    assert summary(read(content)) == [(name, cells * 1001) for name, cells in summary(read(PLAIN))]
    with pytest.raises(UserError, match="line 4009, column 'size': '1e999' is too large"):
        read(content + "1e999,red,b\n")


def test_a_number_that_reads_two_ways_follows_the_other_columns(read):
    table = read("x;z;y\n" + "1,234;0,5;a\n2,500;1;b\n" * 2)
    assert table.features[0].values[0] == 1.234
