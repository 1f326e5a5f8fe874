import subprocess
import sys
from fractions import Fraction

import pytest
import torch
from torch import nn
from torchvision.models import MNASNet

from tests.running import fit, identical
from tests.strategies.probes import NET, Net
from trainer.engine.checkpoints import bare_weights, load_checkpoint, load_weights, save_checkpoint
from trainer.errors import UserError


@pytest.fixture
def saved(tmp_path):
    save_checkpoint(tmp_path / "last.pt", {"model": {"weight": torch.arange(64.0)}})
    return tmp_path / "last.pt"


@pytest.mark.slow
def test_torch_alone_opens_both_files(tmp_path):
    fit(tmp_path, *NET, "train.ema_decay=0.9", "optimizer=adamw")
    script = (
        "import sys, torch\n"
        "for file in sys.argv[1:]:\n"
        "    content = torch.load(file, weights_only=True)\n"
        "    print(content['format_version'], *content['model'], 'trainer' in sys.modules)"
    )
    files = [tmp_path / "checkpoints" / name for name in ("last.pt", "best.pt")]
    lines = subprocess.check_output([sys.executable, "-c", script, *files], text=True).splitlines()
    assert lines == [" ".join(["2", *Net(10).state_dict(), "False"])] * 2


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file(saved, kept):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(UserError, match=r"last\.pt is cut short"):
        load_checkpoint(saved)


@pytest.mark.parametrize(
    "content",
    [nn.Linear(1, 1), nn.Linear(1, 1).state_dict(), [1], {"model": {}, "epoch": 3}, {"format_version": 1}],
    ids=["module", "weights", "list", "another tool's", "no weights"],
)
def test_a_foreign_file(saved, content):
    torch.save(content, saved)
    with pytest.raises(UserError, match="not a checkpoint that trainer wrote"):
        load_checkpoint(saved)


def test_a_newer_format(saved):
    torch.save({"format_version": 3}, saved)
    with pytest.raises(UserError, match=r"has format 3.*Upgrade trainer"):
        load_checkpoint(saved)


def test_what_could_not_be_loaded_is_not_saved(saved):
    with pytest.raises(UserError, match=r"holds fractions\.Fraction"):
        save_checkpoint(saved, {"model": {"_extra_state": Fraction(1, 3)}})
    assert "weight" in load_checkpoint(saved)["model"]


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("compiled", [False, True])
def test_wrappers_leave_no_trace_in_the_names(prefix, compiled):
    source, target = Net(10, batchnorm=True), Net(10, batchnorm=True)
    if compiled:
        target.body = torch.compile(target.body, backend="eager")
    load_weights(target, {prefix + name: value for name, value in source.state_dict().items()})
    assert identical(bare_weights(target), source.state_dict())


def test_a_layer_that_is_really_named_module_keeps_its_name():
    source, target = (nn.ModuleDict({"module": nn.Linear(2, 2)}) for _ in range(2))
    load_weights(target, bare_weights(nn.DataParallel(source)))
    assert identical(target.state_dict(), source.cpu().state_dict())


def test_a_model_that_checks_the_version_of_its_weights():
    source, target = MNASNet(0.1, num_classes=2), MNASNet(0.1, num_classes=2)
    load_weights(target, bare_weights(source))
    assert identical(target.state_dict(), source.state_dict())


def test_weights_of_another_shape():
    with pytest.raises(UserError, match=r"(?s)do not fit the model.*head\.weight"):
        load_weights(Net(10), Net(3).state_dict())
