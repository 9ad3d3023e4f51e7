import io
import math
import re

import pytest

from isscodec.errors import InputError
from isscodec.separation.guides.label_file import parse_labels, write_labels
from isscodec.separation.labels import Label

LABEL_TEXT = "0.500000\t2.250000\tlead vocal\n3.000000\t4.000000\t琴\n\\\t200.5\t-1.000000\n"


@pytest.mark.parametrize(
    "text",
    [
        LABEL_TEXT,
        "\ufeff" + LABEL_TEXT.replace("\n", "\r\n"),
        LABEL_TEXT.replace(".", ","),
        LABEL_TEXT.replace("\t", "  "),
        LABEL_TEXT.replace("\n", "\t\n\n"),
        LABEL_TEXT.replace("lead vocal", '"lead vocal"'),
        re.sub(r"[^\t\n]+", r'"\g<0>"', LABEL_TEXT),
        LABEL_TEXT.replace("lead vocal", "lead\xa0vocal\0"),
        LABEL_TEXT.replace("vocal\n", "vocal\n\\\t-1\t-1\n").strip(),
    ],
)
def test_parse_labels_formatting_variants_give_equal_labels(text):
    assert parse_labels(text.encode(), "l.txt") == [
        Label("lead vocal", 0.5, 2.25),
        Label("琴", 3, 4, (200.5, math.inf)),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n", "has no labels"),
        (b"0\t1\ta\n2\t1\tb", "line 2: the label ends before"),
        (b"1\t1\ta", "is a point"),
        (b"0\t1\t", "no name"),
        (b"0\tnan\ta", "'nan' is not a number"),
        (b"0\t1e999\ta", "is not a number"),
        (b"\\\t100\t200", "a label on the line before"),
        (b"0\t1\ta\n\\\t300\t200", "range is empty"),
        (b"0\t1\ta\t100\t200", "more than three columns"),
        (LABEL_TEXT.encode("utf-16"), "not UTF-8"),
    ],
)
def test_parse_labels_invalid_input_names_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_labels(data, "l.txt")


def test_write_labels_time_label_and_region_give_audacity_format():
    labels, file = (
        [Label("lead\tvocal\n", 0.5, 2.25), Label("琴", 3, 4, (200.5, math.inf))],
        io.BytesIO(),
    )
    write_labels(file, labels)
    assert file.getvalue().decode() == LABEL_TEXT.replace("200.5", "200.500000")
