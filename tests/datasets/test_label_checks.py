import re
from collections import Counter
from itertools import combinations, product

import pytest

from trainer.datasets.label_checks import not_classes


def problem(labels, heading="label"):
    return not_classes(Counter(labels), heading)


@pytest.mark.parametrize(
    "labels",
    [
        *(["a", "b", "c", f"a{mark}b", f"b{mark}c"] for mark in (" ", ",", ", ", ";", "|", "+", "/")),
        ["a", "b", "a b"],
        ["['a']", "['b', 'c']"],
        ["a b", "a c", "b c"],
        ["a", "a b", "a c", "a b c"],
        ["a|b", "a|c"],
    ],
    ids=str,
)
def test_tags_are_refused_by_name(labels):
    assert re.search(r"the tags a, b(, c)?, several to an image", problem(labels))


@pytest.mark.parametrize("labels", [["1", "2", "3", "1,2", "2,3"], list(map(" ".join, combinations("012345", 3)))])
def test_numbered_tags_are_refused(labels):
    assert "the tags" in problem(labels * 5)


@pytest.mark.parametrize(
    "labels",
    [
        [f"{n * 0.37:.2f}" for n in range(1, 9)],
        [f"{n},{n % 9 + 1} kg" for n in range(20)],
        [f"{n / 10}" for n in range(100)] * 50,
        [str(n * 137) for n in range(40)],
        [*(f"{n}.25" for n in range(40)), "unknown"],
    ],
    ids=range(5),
)
def test_measurements_are_refused(labels):
    assert "look like measurements" in problem(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["golden retriever", "labrador retriever", "pug"],
        ["red wine", "white wine", "wine"],
        ["dog", "hot dog", "pot", "hot pot", "tea pot"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "N/A"],
        ["joker", *map(" of ".join, product(["ace", "two", "king", "queen"], ["clubs", "hearts", "spades"]))],
        list(map(" ".join, product(["red", "green", "yellow"], ["apple", "pepper", "grape"]))),
        [str(n / 2).removesuffix(".0") for n in range(21)] * 10,
        ["0,5", "1", "1,5", "2", "2,5", "5"] * 10,
        ["1", "10", "100", "1,000", "10,000", "1 000 000"],
        ["3+3", "3+4", "4+3", "4+5", "5+4", "3+5"],
        list(map(str, range(1, 5000))),
        [f"{n:05}" for n in range(43)] * 5,
        ["Aves;Corvidae;Pica", "Aves;Corvidae;Corvus", "Aves;Paridae;Parus"],
    ],
    ids=lambda labels: labels[1],
)
def test_real_classes_pass(labels):
    assert not problem(labels)


def test_what_may_be_either_is_refused():
    assert "measurements" in problem(list(map(str, range(18, 80))) * 20)
    assert "measurements" in problem(list(map(str, range(20))) * 20, "age")
    assert "as in 'orange juice'" in problem(["orange", "juice", "orange juice", "milk"])
    assert "the tags" in problem(["red;small", "red;large", "blue;small"])
