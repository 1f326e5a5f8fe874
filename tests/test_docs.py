import pkgutil
import re
import shlex

import pytest

from tests.manual import blocks, save_files
from tests.running import ROOT
from trainer import cli

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md"]
COMMAND = re.compile(
    r'^(?:(?:python -m |torchrun .* -m )?trainer(?= |$)|make train(?: ARGS="|\b))([^"\n]*)', re.MULTILINE
)


def commands():
    lines = (block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "sh"))
    return {shlex.join(shlex.split(found, comments=True)) for text in lines for found in COMMAND.findall(text)}


def released(name):
    _heading, *lines = (ROOT / "tests" / "released" / name).read_text(encoding="utf-8").splitlines()
    return lines


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    assert cli.main(["task=init", f"output={folder}"]) == 0
    for page in PAGES:
        save_files(page, folder)
    return folder


@pytest.mark.parametrize("command", sorted({*commands(), *released("commands.txt")}))
@pytest.mark.slow
def test_a_command_of_this_manual_or_a_released_one_composes(command, readers_folder, monkeypatch, capsys):
    monkeypatch.chdir(readers_folder)
    monkeypatch.setenv("TRACKING_URI", "sqlite:///mlflow.db")
    command = command.replace("task=resume run=SWEEP_FOLDER", "-m hydra/sweeper=search")
    stored = f"run={ROOT / 'tests' / 'runs' / 'format_1'}"
    arguments = [stored if word.startswith("run=") else word for word in shlex.split(command)]
    assert cli.main([*arguments, "--cfg", "job"]) == 0, capsys.readouterr().err


def test_the_commands_are_found():
    assert {"", "dataset=cifar10 loader.num_workers=4"} <= commands()
    assert any("loader.batch_size=1024" in command for command in commands())


@pytest.mark.slow
def test_the_python_names_of_released_manuals_import():
    assert all(map(pkgutil.resolve_name, released("names.txt")))


def test_the_keys_that_the_guides_name_are_in_the_reference():
    reference = (ROOT / "docs" / "reference" / "config.md").read_text(encoding="utf-8")
    guides = "\n".join(page.read_text(encoding="utf-8") for page in [MANUAL[0], *ROOT.glob("docs/*.md")])
    sections = "dataset|loader|train|transform|predict|export|audit|distill|doctor|strategy|objective"
    keys = set(re.findall(rf"[` ']((?:{sections})\.\w+)[`=]", guides)) - {"dataset._target_"}
    assert len(keys) > 40
    assert {key for key in keys if f"`{key}`" not in reference} == set()


def test_every_make_target_that_is_named_exists():
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE))
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)(?=`| ARGS| +#|$)", text, re.MULTILINE)) <= targets


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.+)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "examples" / "notebook.ipynb"], ids=lambda page: page.relative_to(ROOT).as_posix()
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_pages_that_the_source_names_exist():
    patterns = ("trainer/**/*.py", "conf/**/*.yaml", "benchmarks/*.py", "examples/*.py", "Makefile")
    text = "\n".join(file.read_text(encoding="utf-8") for pattern in patterns for file in ROOT.glob(pattern))
    assert [page for page in re.findall(r"(?<!/)docs/[\w/-]+\.md", text) if not (ROOT / page).is_file()] == []


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"))
    assert len(paths) > 40
    assert [path for path in paths if not (ROOT / "trainer" / path).exists() and not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = MANUAL[0].read_text(encoding="utf-8")
    assert [page.name for page in MANUAL[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []
