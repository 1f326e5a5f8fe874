import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.compare.tools import copy_of, read_csv
from tests.running import environment
from trainer.cli import main


def table(*overrides):
    assert main(["task=compare", "run=runs", "output=t.csv", "overwrite=true", *overrides]) == 0
    return read_csv("t.csv")


def test_runs_are_merged_by_their_configs_and_ranked_by_validation(real):
    for seed, score in enumerate((0.6, 0.7, 0.9)):
        copy_of(real, f"runs/{seed}/slow", val=score, test=1 - score, lr=0.01, seed=seed, name="slow", tags=["a", "b"])
    copy_of(real, "runs/fast", val=0.5, test=0.99, lr=0.3, tags=["a"])
    slow, fast = table()
    assert list(slow)[:3] == ["name", "optimizer.lr", "n"]
    assert [(row["name"], row["optimizer.lr"], row["n"]) for row in (slow, fast)] == [
        ("slow", "0.01", "3"),
        ("fast", "0.3", "1"),
    ]
    assert float(slow["val_accuracy_mean"]) == pytest.approx(2.2 / 3)
    assert float(slow["test_accuracy_std"]) == pytest.approx(statistics.stdev([0.4, 0.3, 0.1]))
    assert (float(fast["parameters"]), fast["val_accuracy_std"]) == (62006, "")
    assert [row["name"] for row in table("tags=[a,b]")] == ["slow"]


def test_what_cannot_be_counted_is_named_and_passed_over(real, capsys):
    copy_of(real, "runs/good")
    copy_of(real, "runs/again")
    copy_of(real, "runs/trial", seed=1, trial=True)
    copy_of(real, "runs/stopped", seed=2, summary={"status": "interrupted"})
    copy_of(real, "runs/diverged", seed=3, summary={"status": "failed"})
    copy_of(real, "runs/worded", seed=4, val="high")
    (copy_of(real, "runs/running", seed=5) / "summary.json").unlink()
    (copy_of(real, "runs/lost") / "config.yaml").unlink()
    damage = [("summary.json", b"{"), *(("config.yaml", text) for text in (b"", b"[", b"a: &a [*a]", b"\xff", b"a: 1"))]
    for number, (name, content) in enumerate(damage):
        (copy_of(real, f"runs/damaged{number}", seed=9) / name).write_bytes(content)
    (row,) = table()
    assert (row["n"], row["failed"]) == ("1", "1")
    named = "".join(line for line in capsys.readouterr().out.splitlines() if line.startswith("Passed over"))
    assert [run.name for run in Path("runs").iterdir() if run.name not in named] == ["good"]


def test_runs_of_one_config_stay_apart_if_their_code_or_their_images_differ(real, capsys):
    for seed, digest in enumerate("aab"):
        (run := copy_of(real, f"runs/{seed}", seed=seed) / "code").mkdir()
        (run / "record.json").write_text(json.dumps({"files": {"net.py": digest * 64}}))
    assert [(row["code of net"], row["n"]) for row in table()] == [("a" * 8, "2"), ("b" * 8, "1")]

    known = json.loads((real / "summary.json").read_text())["fingerprints"]
    other = known | {"training images": "other:1", "validation images": "other:2"}
    copy_of(real, "moved/0")
    copy_of(real, "moved/1", seed=1, summary={"fingerprints": other})
    capsys.readouterr()
    assert main(["task=compare", "run=moved"]) == 0
    assert [line[0] for line in capsys.readouterr().out.splitlines()[1:3]] == ["1", "1"]


def test_users_text_stays_text(real):
    name = r"=[x](http://a.b) | *b* _c_ <i> `d` 5% & $e$ #1 {f} ~^ \input -- 照"
    copy_of(real, "runs/a", name=name)
    assert table()[0]["name"] == f"'{name}"
    for suffix in ("md", "tex"):
        assert main(["task=compare", "run=runs", f"output=t.{suffix}"]) == 0
    tokens = MarkdownIt().enable("table").parse(Path("t.md").read_text(encoding="utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert cells[len(cells) // 2][0].content == name
    assert Path("t.tex").read_text(encoding="utf-8").splitlines()[4].split(" & ")[0] == (
        r"={[}x{]}(http://a.b) \textbar{} {*}b{*} \_c\_ \textless{}i\textgreater{} {`}d{`} 5\% \& \$e\$ \#1 \{f\} "
        r"\textasciitilde{}\textasciicircum{} \textbackslash{}input -{}-{} 照"
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "needs runs"),
        (["run=nowhere"], "is not a folder"),
        (["run=runs", "tags=[x]"], "no finished run with the tags x"),
        (["run=runs", "output=t.json"], "must end in .csv or .md or .tex"),
        (["run=runs", "seed=1"], "a table shows the runs as they are"),
    ],
)
def test_a_mistake_is_named(real, capsys, overrides, message):
    copy_of(real, "runs/a")
    assert main(["task=compare", *overrides]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_neither_a_table_nor_a_verdict_over_seeds_imports_torch(real):
    for seed in range(4):
        copy_of(real, f"runs/{seed % 2}/{seed}", test=seed**2 / 10, seed=seed // 2, lr=0.1 + seed % 2)
    code = """import sys; from trainer.cli import main
assert main(["task=compare", "run=runs"]) == main(["task=compare", "run=runs/1", "against=runs/0"]) == 0
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True)
