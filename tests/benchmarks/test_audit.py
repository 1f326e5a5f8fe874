import re

import numpy as np
import pytest

from benchmarks import audit
from tests.audit.spoilt import recipe, write_spoilt
from tests.training.frozen import write_weights


def test_exactly_a_tenth_of_the_labels_change():
    labels = np.arange(200) % 4
    assert (audit.changed(labels, 0) != labels).sum() == 20
    noisy = audit.changed(labels, 0, np.array([1, 0, 3, 2]))
    assert (noisy != labels).sum() == 20 and (noisy // 2 == labels // 2).all()


@pytest.mark.slow
def test_it_counts_what_the_audit_finds(tmp_path, capfd):
    root = write_spoilt(tmp_path / "photos")
    overrides = recipe(root, write_weights(tmp_path / "model.safetensors"))[1:5]
    audit.main([str(root), *overrides, "--seeds", "1", "--only", "labels", "copies"])
    said = capfd.readouterr().out
    assert float(re.search(r"At random \| ([\d.]+)%", said)[1]) > 60
    assert re.search(r"mirrored \| (\d+) \| \1 ", said)
