import gzip
from dataclasses import replace

import numpy as np
import pytest

from tests.datasets.published_files import assert_holds, gzipped, idx_bytes, idx_files, load, md5, samples, write_files
from trainer.datasets.builtin import mnist
from trainer.errors import UserError

DIGITS, CLOTHES = (samples((28, 28, 1), seed=seed) for seed in (1, 2))
FILES = idx_files(DIGITS)
SPELLINGS = {
    "plain": FILES,
    "gzipped": gzipped(FILES),
    "dotted": {name.replace("-idx", ".idx"): content for name, content in FILES.items()},
    "unzipped by a browser": {f"{name}.gz": content for name, content in FILES.items()},
    "gzipped without saying so": {name: gzip.compress(content) for name, content in FILES.items()},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_and_packing(tmp_path, spelling):
    data = load("mnist", write_files(tmp_path, SPELLINGS[spelling]))
    assert_holds(data, DIGITS)
    assert len(data.warnings) == 1


@pytest.mark.parametrize(("folder", "root"), [("MNIST/raw", ""), ("MNIST/raw", "MNIST"), ("raw", ""), ("mnist", "")])
def test_any_folder(tmp_path, folder, root):
    write_files(tmp_path / folder, FILES)
    assert_holds(load("mnist", tmp_path / root), DIGITS)


def test_each_twin_reads_its_own_folder(tmp_path):
    write_files(tmp_path / "FashionMNIST/raw", idx_files(CLOTHES))
    for root in (tmp_path, tmp_path / "FashionMNIST", tmp_path / "FashionMNIST/raw"):
        with pytest.raises(UserError, match="MNIST is not in"):
            load("mnist", root)
    write_files(tmp_path / "MNIST/raw", FILES)
    assert_holds(load("mnist", tmp_path), DIGITS)
    fashion = load("fashion_mnist", tmp_path)
    assert_holds(fashion, CLOTHES)
    assert fashion.classes[9] == "Ankle boot"


def test_loose_official_files_are_told_apart_by_content(tmp_path, monkeypatch):
    monkeypatch.setattr(mnist, "MNIST", replace(mnist.MNIST, digests=set(map(md5, FILES.values()))))
    write_files(tmp_path, gzipped(FILES))
    assert load("mnist", tmp_path).warnings == []
    with pytest.raises(UserError, match="are MNIST"):
        load("fashion_mnist", tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train-images-idx3-ubyte", b"", "empty"),
        ("train-images-idx3-ubyte", FILES["train-images-idx3-ubyte"][:-1], "cut short"),
        ("train-images-idx3-ubyte", FILES["train-labels-idx1-ubyte"], "3-dimensional"),
        ("t10k-images-idx3-ubyte", idx_bytes(np.zeros((10, 8, 8))), "differ in size"),
        ("t10k-labels-idx1-ubyte", FILES["train-labels-idx1-ubyte"], "20 labels for 10 images"),
        ("t10k-labels-idx1-ubyte", idx_bytes(np.arange(10) + 1), "from 0 to 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        load("mnist", write_files(tmp_path, FILES | {name: content}))
