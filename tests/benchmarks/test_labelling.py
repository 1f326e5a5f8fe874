import re

import pytest

from benchmarks import labelling
from tests.audit.spoilt import recipe, write_spoilt
from tests.training.frozen import write_weights


@pytest.mark.slow
def test_it_scores_chosen_and_random_labels_and_draws_them(tmp_path, capfd):
    root, plot = write_spoilt(tmp_path / "photos"), tmp_path / "plot.svg"
    overrides = recipe(root, write_weights(tmp_path / "model.safetensors"))[1:5]
    labelling.main([str(root), "--set", *overrides, "--seeds", "1", "--counts", "30", "60", "--plot", str(plot)])
    said = capfd.readouterr().out
    assert float(re.search(r"Chosen \| [\d.]+% \| ([\d.]+)%", said)[1]) > 85 and "At random" in said
    assert "Chosen by task=label" in plot.read_text(encoding="utf-8")
