"""The CSV reader and its environment."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tfrl.system.errors import UserError
from tfrl.worlds.csv_classification import CsvClassification
from tfrl.worlds.tables import csv_reader
from tfrl.worlds.tables.labelled import Roles, read_labelled
from tfrl.worlds.tables.table import TableFormat

pytestmark = pytest.mark.quick

PLAIN = "size,colour,kind\n1.5,red,é\n-1200.25,blue,b\n,red,é\n4,blue,b\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        roles = Roles(**{key: options.pop(key) for key in vars(Roles()) if key in options})
        return read_labelled(csv_reader.read_table(path, TableFormat(**options)), roles)

    return run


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


AMBIGUOUS = "x;y\n1,234;a\n2,500;a\n3;b\n4;b\n"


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


def test_a_column_whose_every_value_is_missing_stays_a_feature(read):
    table = read("x,z,y\n" + "1,-9,a\n2,-9,b\n" * 2, missing=("-9",))
    assert summary(table)[1] == ("z", ["missing"] * 4)


def test_options_settle_it(read):
    assert [read(AMBIGUOUS, decimal=mark).features[0].values[0] for mark in ",."] == [1.234, 1234]
    assert read(PLAIN.replace(",", ":"), separator=":").label.name == "kind"
    assert read("a,b,c\n" + PLAIN, header_line=2).label.name == "kind"
    table = read(PLAIN, label="Colour", ignore=("kind",), categorical=("size",))
    assert table.label.name == "colour" and [len(each.categories) for each in table.features] == [3]


@pytest.fixture
def path(tmp_path):
    lines = [f"{n},{'' if n == 0 else n % 2},{'abbb'[n % 4]}" for n in range(40)]
    (tmp_path / "items.csv").write_text("\n".join(["n,odd,class", *lines]))
    return str(tmp_path / "items.csv")


def test_splits_are_separate_stratified_and_scaled_by_training_rows(path):
    training, test = (
        CsvClassification(path, test_share=0.3, training=flag) for flag in (True, False)
    )
    assert sorted([*training._rows, *test._rows]) == list(range(40))
    assert np.bincount(test.data.table.label.values[test._rows].astype(int)).tolist() == [3, 9]
    assert test.data.encoded[training._rows, 0].mean() == pytest.approx(0, abs=1e-6)
    assert set(CsvClassification(path, test_share=0.3, split_seed=1, training=False)._rows) != set(
        test._rows
    )


def test_an_item_pays_to_reveal_and_then_names_the_class(path):
    env = CsvClassification(path, feature_cost=0.25)
    observation, _ = env.reset(options={"data_id": 3})
    assert not observation.any()
    observation, reward, terminated, *_ = env.step(1)
    assert (reward, terminated) == (-0.25, False)
    assert (observation != 0).tolist() == [False, True, False, True]
    assert env.action_masks().tolist() == [True, False, True, True]
    truth = env.get_test_result()["label"]
    assert env.step(2 + "ab".index(truth))[1:3] == (1, True)


def test_accuracy_and_f1(path):
    results = [{"label": a, "prediction": b} for a, b in ("aa", "ab", "bb", "bb")]
    scores = CsvClassification(path).evaluate_test_results(results)
    assert scores == pytest.approx({"accuracy": 0.75, "f1": (2 / 3 + 4 / 5) / 2})


def test_an_unnamed_column_and_class_codes_keep_their_meaning(read):
    table = read("colour,size,,c\n" + "red,big,u,038\nblue,small,v,38\n" * 2)
    assert [each.name for each in table.features] == ["colour", "size", "column 3"]
    assert table.label.categories == ("038", "38")


def test_sorting_the_file_keeps_the_split(path, tmp_path):
    def test_items(file):
        env = CsvClassification(file, training=False)
        return set(env.data.table.features[0].values[env._rows])

    header, *lines = (tmp_path / "items.csv").read_text().split()
    (tmp_path / "sorted.csv").write_text("\n".join([header, *reversed(lines)]))
    assert test_items(path) == test_items(tmp_path / "sorted.csv")


def summary(table):
    """Each column's name and cells, with the label last."""
    return [(x.name, [x.text(value) for value in x.values]) for x in (*table.features, table.label)]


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


XY = [("x", ["0.5", "0.7", "0.5", "2"]), ("y", ["a", "b", "a", "b"])]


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


@pytest.mark.parametrize("mark", ["", "?", "#N/A", "<NA>", "\\N"])
def test_rows_without_a_label_are_left_out_and_counted(read, mark):
    table = read(PLAIN.replace("\n4,", f"\n7,green,{mark}\n4,") + f"8,green,{mark}\n")
    assert summary(table) == summary(read(PLAIN))
    assert table.description[-1] == "  Left out: 2 rows without a class"


@pytest.mark.parametrize("mark", ["NA", "n/a", "NaN", "Null", ".", "-"])
def test_a_label_that_may_be_missing_or_a_class_is_refused_until_the_user_says(read, mark):
    content = PLAIN + f"7,red,{mark}\n" * 2
    with pytest.raises(UserError, match=r"line 6.*may be a class or a missing label"):
        read(content)
    assert summary(read(content, missing=()))[-1][1] == ["é", "b", "é", "b", mark, mark]
    assert summary(read(content, missing=(mark,))) == summary(read(PLAIN))


def test_words_that_only_resemble_a_missing_label_are_classes(read):
    table = read("x,y\n" + "1,None\n2,Na\n3,+\n4,-\n" * 2)
    assert table.label.categories == ("+", "-", "Na", "None")


@pytest.mark.parametrize("count", [4, 40, 400])
@pytest.mark.parametrize("word", [".", "<0.1", "n.d.", "#DIV/0!"])
def test_words_among_measurements_are_refused_however_many(read, word, count):
    content = "x,y\n" + "".join(f"{n}.5,a\n{word},b\n{word},a\n" for n in range(count))
    with pytest.raises(UserError, match=f"line 3, column 'x': '{word}' is not a number"):
        read(content)
    values = read(content, missing=(word,)).features[0].values
    assert_array_equal(values[:4], [0.5, np.nan, np.nan, 1.5])


def test_a_few_codes_among_words_stay_categories(read, caplog):
    content = "x,y\n" + "1,a\n2,b\nmany,a\nmany,b\n" * 2
    assert read(content).features[0].categories == ("1", "2", "many") and not caplog.text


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


@pytest.mark.parametrize("ignore", [(), ("x",), ("word",)])
def test_the_split_is_the_one_that_stored_runs_had(tmp_path, ignore):
    words = ["nan", "it's", "", "50%s é", "a\\b"]
    lines = [f"{(n - 9) ** 5 / 7 if n % 6 else ''},{words[n % 5]},{n % 2}" for n in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["x,word,y", *lines]), "utf-8")
    data = CsvClassification(tmp_path / "t.csv", split_seed=3, ignore=ignore).data
    rows = zip(*(cells for _, cells in summary(data.table)[:-1]), strict=True)
    ranks = [hashlib.sha256(repr((3, row)).encode()).hexdigest() for row in rows]
    wanted = [n for y in (0, 1) for n in sorted(range(y, 60, 2), key=ranks.__getitem__)[:6]]
    assert np.flatnonzero(data.is_test).tolist() == sorted(wanted)


def test_categories_are_observed_one_hot(tmp_path):
    (tmp_path / "t.csv").write_text("colour,y\n" + "blue,a\nred,b\n?,a\n" * 5)
    env, seen = CsvClassification(tmp_path / "t.csv"), set()
    for item in range(env.get_dataset_size()):
        env.reset(options={"data_id": item})
        observation = env.step(0)[0]
        assert observation.dtype == np.float32
        seen.add(tuple(observation))
    assert seen == {(1, 0, 1), (0, 1, 1), (0, 0, -1)}


def test_a_process_reads_the_file_once(path):
    with ThreadPoolExecutor(4) as pool:
        environments = list(pool.map(CsvClassification, [path] * 8))
    assert all(each.data is environments[0].data for each in environments)


def test_a_file_beyond_the_memory_is_refused_unread(path, monkeypatch):
    monkeypatch.setattr(csv_reader, "machine_memory", lambda: 1000)
    monkeypatch.delattr(csv_reader, "read_text")
    with pytest.raises(UserError, match=r"items\.csv is over the limit"):
        CsvClassification(path)


def test_running_out_of_memory_is_named(path, monkeypatch):
    monkeypatch.setattr(csv_reader, "read_text", lambda *_: bytes(1 << 60))
    with pytest.raises(UserError, match=r"Memory ran out while reading .*items\.csv"):
        CsvClassification(path)


def test_the_summary_says_how_each_column_was_read(command, tmp_path):
    rows = "1,5;red;7;;a\n2;blue;8;;b\n3;red;9;;\n" * 10
    (tmp_path / "t.csv").write_text("x;colour;id;spare;y\n" + rows)
    arguments = {"path": str(tmp_path / "t.csv"), "ignore": ["id"]}
    status, output, _ = command("check", env_type="CsvClassification-v0", env_kwargs=arguments)
    lines = [
        "Read as numbers, with a decimal comma: x\n",
        "Read as categories: colour\n",
        "Read as the label: y\n",
        "Ignored: id, spare\n",
        "Classes: a, b\n",
        "Left out: 10 rows without a class\n",
    ]
    assert status == 0 and [output.count(line) for line in lines] == [1] * 6


def test_codes_that_differ_only_in_case_are_never_merged(read):
    table = "gene,kind\nAA,x\nAa,y\naa,x\nAA,y\n"
    with pytest.raises(UserError, match="categorical"):
        read(table)
    assert read(table, categorical=("gene",)).features[0].categories == ("AA", "Aa", "aa")
