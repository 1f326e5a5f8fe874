import pickle

import numpy as np
import pytest

from trainer.datasets.builtin.pickles import unpickle

ARRAYS = [
    np.arange(6, dtype=np.uint8).reshape(2, 3),
    np.arange(6, dtype=">i4").reshape(2, 3).T,
    np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0),
    np.array(["cat", "猫"]),
    np.array(["cat", 3], object),
    np.empty(0),
]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_data_and_arrays_come_back(protocol):
    plain = {"text": "é", b"bytes": [b"\xff", b"", None, 1.5, (np.int64(7),)]}
    found_plain, found_arrays = unpickle(pickle.dumps((plain, ARRAYS), protocol))
    assert found_plain == plain
    assert [array.tolist() for array in found_arrays] == [array.tolist() for array in ARRAYS]


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_python_2_strings_and_both_numpy_generations(module):
    content = (
        b"\x80\x02}U\x04datac" + module + b".multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x02\xfe\x07tbs."
    )
    assert unpickle(content)[b"data"].tolist() == [254, 7]


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_nothing_else_is_called(tmp_path):
    marker = tmp_path / "made.npy"
    for call in (Call(open, (str(marker), "w")), Call(np.save, (str(marker), [1]))):
        with pytest.raises(ValueError, match="only plain data"):
            unpickle(pickle.dumps({"data": np.array([call], object)}))
    assert not marker.exists()


def test_arrays_cannot_be_constructed_freely():
    with pytest.raises(ValueError, match="not a pickle"):
        unpickle(pickle.dumps(Call(np.ndarray, ((1,), "u1", b"\0"))))
