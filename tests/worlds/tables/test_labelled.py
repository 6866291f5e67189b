"""Which of a table's columns are numbers or categories, and which rows have a class."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.worlds.table_files import PLAIN, summary
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def test_a_column_whose_every_value_is_missing_stays_a_feature(read):
    table = read("x,z,y\n" + "1,-9,a\n2,-9,b\n" * 2, missing=("-9",))
    assert summary(table)[1] == ("z", ["missing"] * 4)


def test_an_unnamed_column_and_class_codes_keep_their_meaning(read):
    table = read("colour,size,,c\n" + "red,big,u,038\nblue,small,v,38\n" * 2)
    assert [each.name for each in table.features] == ["colour", "size", "column 3"]
    assert table.label.categories == ("038", "38")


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


def test_codes_that_differ_only_in_case_are_never_merged(read):
    table = "gene,kind\nAA,x\nAa,y\naa,x\nAA,y\n"
    with pytest.raises(UserError, match="categorical"):
        read(table)
    assert read(table, categorical=("gene",)).features[0].categories == ("AA", "Aa", "aa")
