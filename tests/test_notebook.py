"""The example notebook, in a real Jupyter kernel."""

import json
import sys

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from tests.running import ROOT, environment, identical, weights

NOTEBOOK = ROOT / "examples" / "notebook.ipynb"
REPORT = """
import json

labels = trainer.load(summary["run_dir"]).predict([Stripes(2, seed=2)[index][0] for index in range(2)]).labels
print(json.dumps({"folder": summary["run_dir"], "history": history.accuracies, "labels": labels}))
"""
ON_TWO_RANKS = """
settings = ["dataset=given", "loader.batch_size=32", "train.epochs=4", "train.monitor=loss"]
config = trainer.compose([*settings, "strategy=ddp", "strategy.devices=2"])


class OnTwoRanks(trainer.Callback):
    def on_start(self, run):
        assert torch.distributed.get_world_size() == 2


torch.manual_seed(0)
net, history = Net(classes=2), History()
summary = trainer.fit(config, train=Stripes(400, seed=0), model=net, callbacks=[history, OnTwoRanks()])
assert torch.equal(net.head.weight, trainer.load(summary["run_dir"]).module.head.weight.cpu())
"""


def execute(notebook, folder):
    # A kernel of this interpreter, whichever ones the user has installed. It listens on loopback only.
    kernels = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=kernels, ip="127.0.0.1")
    assert manager.format_kernel_cmd()[0] == sys.executable
    client = NotebookClient(notebook, km=manager, timeout=300, startup_timeout=120)
    client.execute(cwd=str(folder), env=environment(IPYTHONDIR=str(folder / ".ipython")), cleanup_kc=True)


def test_the_notebook_is_valid_and_stores_no_output():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_the_notebook_runs_and_trains_again_and_on_two_ranks(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    cells = {cell.id: cell for cell in notebook.cells}
    added = [REPORT, cells["train"].source, REPORT, ON_TWO_RANKS, REPORT]
    notebook.cells += map(nbformat.v4.new_code_cell, added)
    execute(notebook, tmp_path)

    assert "['horizontal', 'vertical', 'horizontal', 'vertical']" in cells["predict"].outputs[-1].data["text/plain"]
    printed = ("".join(output.text for output in cell.outputs) for cell in notebook.cells if cell.source == REPORT)
    first, again, _ = reports = [json.loads(text) for text in printed]
    assert len({report["folder"] for report in reports}) == 3
    assert identical(weights(first["folder"]), weights(again["folder"]))
    for report in reports:
        assert len(report["history"]) == 4
        assert max(report["history"]) > 0.9
        assert report["labels"] == ["horizontal", "vertical"]
