import numpy as np
import pytest

from edgednn.data import open_dataset, read_labels
from edgednn.errors import EdgeDNNError
from tests.support.damage import survivors
from tests.support.datasets import feature_spec, image_spec, write

CLEAN = "width,height,kind\n1.5,-2,pear\n1234.25,4,café\n"


def read(tmp_path, text, size=2, **options):
    dataset = open_dataset(write(tmp_path / "a.csv", text), input_size=size, **options)
    return dataset, dataset.load(feature_spec(*dataset.sample_shape)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.partition("\n")[2],
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",,\n,,,,\n"),
        "Fruit, 2024\n\n" + CLEAN,
        "sep=;\nwidth;height;kind\n1,5;\N{MINUS SIGN}2;pear\n1.234,25;4;café",
        'width,height,kind\n"1.5",-2,"pear"\n"1,234.25",4,café\n',
        'width,height,kind\n"1,5",-2,pear\n"1234,25",4,café\n',
        ",width,height,kind\n0,1.5,-2,pear\n1,1234.25,4,café\n",
        "# class,width,height\npear,15e-1,-2\n# a remark\ncafé,1234.25,+4\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    dataset, x = read(tmp_path, text)
    assert (x, dataset.classes, dataset.labels.tolist()) == ([[1.5, -2], [1234.25, 4]], ("café", "pear"), [1, 0])


@pytest.mark.parametrize(
    ("text", "size", "x", "targets"),
    [
        ("x,y,z\n1,2,3\n", 3, [[1, 2, 3]], None),
        ("x,y\n20,70.5\n1,13\n", 1, [[20], [1]], [70.5, 13]),
        ("x,y\n20,70.5\n1,13\n", None, [[20], [1]], [70.5, 13]),
        ("label,a,b\n7,1,2\n", None, [[1, 2]], [7]),
        ("0,1,2\n5.5,6,7\n", 3, [[5.5, 6, 7]], None),
        ("0,1,2\n5,6,7\n", 3, [[0, 1, 2], [5, 6, 7]], None),
        ("5,200,0\n3,100,0\n", 2, [[200, 0], [100, 0]], [5, 3]),
        ("0,0,0\n0,1,1\n1,0,1\n1,1,0\n", 2, [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),
        ("20\n30.5\n", 1, [[20], [30.5]], None),
    ],
)
def test_the_column_of_answers_is_found(tmp_path, text, size, x, targets):
    dataset, values = read(tmp_path, text, size)
    assert (values, None if dataset.targets is None else dataset.targets.tolist()) == (x, targets)


def test_a_decimal_comma_may_first_appear_far_down(tmp_path):
    assert read(tmp_path, "1;2\n" * 200 + "1,234;5\n")[1][-1] == pytest.approx([1.234, 5])


def test_spellings_of_one_class_are_joined(tmp_path):
    dataset, _ = read(tmp_path, "1,2,Cat\n1,2,cat\n1,2,A\n1,2,a\n")
    assert (dataset.classes, dataset.labels.tolist()) == (("A", "a", "cat"), [2, 2, 0, 1])


def test_the_column_of_answers_can_be_named(tmp_path):
    assert read(tmp_path, "price,rooms\n9.5,3\n", None, target="Price")[1] == [[3]]
    assert read(tmp_path, "price,rooms\n9.5,3\n", None, target=-1)[1] == [[9.5]]


def test_numbers_that_the_labels_spell_are_names(tmp_path):
    assert read(tmp_path, "a,b,label\n0,0,3\n0,0,1\n", labels=("1", "2", "3"))[0].labels.tolist() == [2, 0]


def test_whole_numbers_are_pixels_to_an_image_model(tmp_path):
    dataset = open_dataset(write(tmp_path / "a.csv", "label,a,b,c,d\n1,0,255,7,9\n"), input_size=4)
    np.testing.assert_array_equal(dataset.load(image_spec(2, 2, 1))[0, ..., 0], [[0, 255], [7, 9]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,NaN\n5,6\n", "line 3, column 'b': 'NaN'"),
        ("a,b\n1,2\n,4\n5,6\n", "line 3, column 'a': it is empty"),
        ("a,b\nl.5,2\n3,4\n5,6\n", "line 2, column 'a': 'l.5'"),
        ("a,b\nNaN,NaN\n3,4\n5,6\n", "line 2, column 'a': 'NaN'"),
        ("a,b\n1,2\n#DIV/0!,4\n5,6\n", "line 3, column 'a': '#DIV/0!'"),
        ("a,b\n1,(2)\n3,(4)\n", "line 2, column 'b'"),
        ("a,b\n1,2\n3\n5,6\n", "line 3: 1 cells, where other rows have 2"),
        ('a,b\n"1,234",2\n', "line 2: '1,234' could have decimals or be in the thousands"),
        ("a\n1,5\n2,5\n", "could be one number with a decimal comma, or two"),
        ("a,b,c,d\n4,3,2,1\n", "4 columns of features .* but the model takes 2"),
        ("a,b\n", "no rows of numbers"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, message):
    with pytest.raises(EdgeDNNError, match=message):
        read(tmp_path, text)


def test_damaged_tables_are_explained(tmp_path):
    path = write(tmp_path / "a.csv", CLEAN + "3,4,pear\n")
    assert 0 < survivors(path, lambda: open_dataset(path, input_size=2).load(feature_spec(2)), 600) < 600


@pytest.mark.parametrize(
    "text",
    [
        "cat\nhot dog\n",
        "cat\r\n\r\n hot dog \r\n".encode("utf-8-sig"),
        "cat\rhot dog".encode("utf-16"),
        "0 cat\n1 hot dog\n",
        "cat, hot dog",
        '[\n  "cat",\n  "hot dog"\n]\n',
        "labels = ['cat', 'hot dog']",
        '{"hot dog": "1", "cat": "0"}',
        '{"hot dog": 1, "cat": 0}',
        '{\n"1": "hot dog",\n"0": "cat"\n}',
        '{"0": ["n01", "cat"], "1": ["n02", "hot dog"]}',
        "names = {0: 'cat', 1: 'hot dog'}",
        '{"size": 96, "id2label": {"0": "cat", "1": "hot dog"}}',
    ],
)
def test_labels_read_the_same_however_they_were_saved(tmp_path, text):
    assert read_labels(write(tmp_path / "labels.txt", text)) == ("cat", "hot dog")


def test_labels_on_lines_keep_their_commas_and_numbers(tmp_path):
    assert read_labels(write(tmp_path / "a.txt", "tench, Tinca\n5 euro\n")) == ("tench, Tinca", "5 euro")


@pytest.mark.parametrize("text", ['{"1": "cat", "2": "dog"}', '{"cat": 0, "dog": 0}', '{"cat": 0, "dog": 1', "{}"])
def test_a_dictionary_that_gives_no_order_is_refused(tmp_path, text):
    with pytest.raises(EdgeDNNError, match=r"from 0|no valid JSON"):
        read_labels(write(tmp_path / "a.json", text))


def test_an_empty_label_file_is_refused(tmp_path):
    with pytest.raises(EdgeDNNError, match="holds no labels"):
        read_labels(write(tmp_path / "a.txt", "\n\n"))
