import gzip

import numpy as np
import pytest

from tests.datasets.published_files import idx_bytes, md5
from trainer.datasets.builtin.idx import read_idx
from trainer.errors import UserError

SEEDS = range(8)


def random_array(seed):
    random = np.random.default_rng(seed)
    return random.integers(0, 256, random.integers(1, 5, random.integers(1, 4)), np.uint8)


def read(folder, content, dimensions):
    (folder / "file.idx").write_bytes(content)
    return read_idx(folder / "file.idx", dimensions)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_written_is_read_and_any_other_length_is_refused(tmp_path, seed, pack):
    array = random_array(seed)
    plain = idx_bytes(array)
    found, digest = read(tmp_path, pack(plain), array.ndim)
    np.testing.assert_array_equal(found, array, strict=True)
    assert digest == md5(plain)
    for content in (pack(plain + b"\0"), *(pack(plain)[:end] for end in range(len(pack(plain))))):
        with pytest.raises(UserError, match=r"file\.idx"):
            read(tmp_path, content, array.ndim)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_flipped_bit_in_the_header_is_refused(tmp_path, seed):
    array = random_array(seed)
    for bit in range(8 * (4 + 4 * array.ndim)):
        content = bytearray(idx_bytes(array))
        content[bit // 8] ^= 1 << bit % 8
        with pytest.raises(UserError, match=r"file\.idx"):
            read(tmp_path, content, array.ndim)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_gzip_is_never_misread(tmp_path, seed):
    array = random_array(seed)
    packed = gzip.compress(idx_bytes(array), mtime=0)
    for position in range(len(packed)):
        content = bytearray(packed)
        content[position] ^= 1 << seed
        try:
            found, _ = read(tmp_path, content, array.ndim)
        except UserError as error:
            assert "file.idx" in str(error)
        else:
            np.testing.assert_array_equal(found, array)
