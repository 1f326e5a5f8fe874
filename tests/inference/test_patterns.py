import os
from pathlib import Path

import pytest

from trainer.errors import UserError
from trainer.inference.new_images import find_paths

FILES = ["a.jpg", "a1.jpg", "a[1].jpg", "b.png", "x/c.jpg", "x/y/d.jpg", "z [1]/e.jpg"]
LITTER = [".hidden.jpg", "notes.txt", "x/__MACOSX/c.jpg"]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    root = tmp_path / "photos [2024]"
    for name in FILES + LITTER:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    monkeypatch.chdir(root)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(root))
    return root


def found(pattern):
    return [Path(path).as_posix() for path in find_paths(str(pattern))]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jpg", FILES[:3]),
        ("a?.jpg", ["a1.jpg"]),
        ("[ab].*", ["a.jpg", "b.png"]),
        ("a[1].jpg", ["a[1].jpg"]),
        ("z [1]/*.jpg", ["z [1]/e.jpg"]),
        ("**/a[1].jpg", ["a1.jpg", "a[1].jpg"]),
        ("*/*.jpg", ["x/c.jpg", "z [1]/e.jpg"]),
        ("x/**/*.jpg", ["x/c.jpg", "x/y/d.jpg"]),
        ("x/y/../*.jpg", ["x/y/../c.jpg"]),
        ("**/y", ["x/y/d.jpg"]),
        ("*/", FILES[4:]),
        ("*", FILES),
        ("**", FILES),
        ("**/**/*", FILES),
    ],
)
def test_a_pattern_gives_each_image_once(pattern, expected):
    assert found(pattern) == expected


def test_the_folders_above_a_pattern_are_taken_as_they_are(tree):
    assert found(tree / "*.png") == found("~/*.png") == [(tree / "b.png").as_posix()]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names, and links need a privilege")
def test_a_file_named_with_a_star_wins_and_links_that_lead_back_are_not_followed(tree):
    Path("*.jpg").touch()
    assert found("*.jpg") == ["*.jpg"]
    for name in ("up", "again"):
        Path("x", name).symlink_to(tree / "x")
    assert found("x/**/*.jpg") == ["x/c.jpg", "x/y/d.jpg"]


@pytest.mark.parametrize("pattern", ["*.gif", "*.txt", "absent/*.jpg", "a.jpg/*", "a[.jpg"])
def test_no_match_is_refused(pattern):
    with pytest.raises(UserError, match="as a pattern it matches no images"):
        found(pattern)
