from collections import Counter

from trainer.runs import restarts
from trainer.runs.folder import RunFolder
from trainer.runs.restarts import RestartNote


def test_each_run_of_a_restarted_script_finds_its_own_folder(tmp_path, monkeypatch):
    def start_worker(agent, attempt):
        (tmp_path / agent).mkdir(exist_ok=True)
        monkeypatch.setenv("TORCHELASTIC_ERROR_FILE", str(tmp_path / agent / f"attempt_{attempt}" / "0" / "error.json"))
        monkeypatch.setattr(restarts, "_runs_begun", Counter())
        return [RestartNote(config) for config in ("seed: 0", "seed: 0", "seed: 1")]

    folders = [RunFolder(tmp_path / name) for name in "abc"]
    for note, folder in zip(start_worker("agent", 0), folders, strict=True):
        assert note.read() is None
        note.write(folder)
    assert [note.read() for note in start_worker("agent", 1)] == folders
    assert [note.read() for note in start_worker("another", 1)] == [None] * 3
