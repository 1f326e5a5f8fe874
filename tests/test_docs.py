import re
import shlex

import pytest

from tests.running import ROOT
from trainer import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


COMMAND = re.compile(
    r'^(?:(?:python -m |torchrun .* -m )?trainer(?= |$)|make train(?: ARGS="|\b))([^"\n]*)', re.MULTILINE
)


def blocks(page):
    return re.findall(r"^```\w*\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands():
    lines = (block.replace("\\\n", " ") for page in PAGES for block in blocks(page))
    return sorted({shlex.join(shlex.split(found, comments=True)) for text in lines for found in COMMAND.findall(text)})


@pytest.mark.parametrize("command", commands())
@pytest.mark.slow
def test_a_command_composes(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = blocks(ROOT / "docs" / "configuration.md")
    for name, start in (("model/wide", "# my_conf/model/wide.yaml"), ("experiment/long", "# @package _global_")):
        file = tmp_path / "my_conf" / f"{name}.yaml"
        file.parent.mkdir(parents=True)
        file.write_text(next(block for block in examples if block.startswith(start)), encoding="utf-8")
    command = command.replace("task=resume run=SWEEP_FOLDER", "-m hydra/sweeper=search")
    stored = f"run={ROOT / 'tests' / 'runs' / 'format_1'}"
    arguments = [stored if word.startswith("run=") else word for word in shlex.split(command)]
    assert cli.main([*arguments, "--cfg", "job"]) == 0, capsys.readouterr().err


def test_the_commands_are_found():
    assert {"", "dataset=cifar10 loader.num_workers=4", "experiment=cifar10_cpu"} <= set(commands())
    assert any("loader.batch_size=1024" in command for command in commands())


def test_every_make_target_that_is_named_exists():
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE))
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)(?=`| ARGS| +#|$)", text, re.MULTILINE)) <= targets


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
