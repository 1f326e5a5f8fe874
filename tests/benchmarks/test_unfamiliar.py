import re

import numpy as np
import pytest

from benchmarks import unfamiliar


@pytest.mark.slow
def test_it_reports_what_is_kept_and_rejected(tmp_path, capsys):
    files, labels = [tmp_path / "first.npz", tmp_path / "second.npz"], np.arange(240) % 3
    for seed, file in enumerate(files):
        random = np.random.default_rng(seed)
        features = random.normal(size=(3, 384))[labels] + random.normal(size=(240, 384))
        np.savez(file, features=np.float32(features), labels=labels, splits=np.repeat(["train", "test"], 120))
    unfamiliar.main(list(map(str, files)))
    shares = re.findall(r"([\d.]+)%", capsys.readouterr().out)
    assert len(shares) == 8 and min(map(float, shares)) > 85
