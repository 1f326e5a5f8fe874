"""experiment=photos beside fastai's and timm's fine-tuning: whole processes, in turn, on the same photos."""

import importlib.util
import json
import os
import subprocess
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

from benchmarks.process import PROJECT
from benchmarks.race import interpreter, machine
from benchmarks.report import table
from trainer.errors import UserError

Record = dict[str, Any]

FORMAT_VERSION = 1
RESNET, DINO = "resnet18.a1_in1k", "vit_small_patch14_dinov2.lvd142m"
# The peers' batches are larger than the blocks that glibc keeps, and would be faulted in afresh at every step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


class Entry(NamedTuple):
    """With overrides it is ours. Without, it is the package of its name, run by `contenders/NAME_photos.py`."""

    name: str
    weights: tuple[str, ...]
    overrides: tuple[str, ...] = ()
    epochs: int | None = None

    @property
    def label(self) -> str:
        title = " ".join(self.overrides) or self.name
        return title if self.epochs is None else f"{title}, {self.epochs} epoch{'s' * (self.epochs != 1)}"


ENTRIES = {
    entry.name: entry
    for entry in [
        Entry("photos", (DINO,), ("experiment=photos",)),
        Entry("photos-30", (DINO,), ("experiment=photos", "train.time_limit=30")),
        Entry("photos-60", (DINO,), ("experiment=photos", "train.time_limit=60")),
        Entry("fastai", (RESNET,), epochs=4),
        Entry("timm", (RESNET,), epochs=5),
        Entry("finetune", (RESNET,), ("experiment=finetune",), epochs=8),
    ]
}


def select(only: str | None, epochs: int | None) -> list[Entry]:
    names = dict.fromkeys(ENTRIES if only is None else map(str.strip, only.split(",")))
    if unknown := [name for name in names if name not in ENTRIES]:
        raise UserError(f"There is no contender {unknown[0]!r}. Choose from {', '.join(ENTRIES)}.")
    entries = [ENTRIES[name] for name in names]
    return [entry._replace(epochs=epochs) if epochs and entry.epochs else entry for entry in entries]


def check_layout(root: Path) -> None:
    """Everyone must see the same photos, and ours alone would find a val folder or flat files."""

    def folders(parent: Path) -> set[str]:
        return {path.name for path in parent.iterdir() if path.is_dir()}

    if others := [name for name in folders(root) - {"train", "test"} if not name.startswith(".")]:
        raise UserError(f"{root} also holds {min(others)}/. The race takes only train/ and test/, so move it away.")
    if not (classes := folders(root / "train")) or classes != folders(root / "test"):
        raise UserError(f"train/ and test/ in {root} must hold the same folders, one for each class.")


def download(entries: Sequence[Entry]) -> str:
    """Fetch the weights before any clock starts. Returns the folder that has them."""
    if not importlib.util.find_spec("timm"):
        raise UserError("The photo race needs timm. Install it with: make install")
    from huggingface_hub import constants, hf_hub_download

    for name in dict.fromkeys(name for entry in entries for name in entry.weights):
        try:
            hf_hub_download(f"timm/{name}", "model.safetensors")
        except OSError as error:
            raise UserError(f"Cannot download timm/{name} into {constants.HF_HUB_CACHE}: {error}") from error
    return constants.HF_HUB_CACHE


def command(entry: Entry, root: Path, output: Path) -> list[str]:
    if not entry.overrides:
        return [f"benchmarks.contenders.{entry.name}_photos", str(root), entry.weights[0], str(entry.epochs)]
    quoted = {"dataset.root": root, "output_dir": output}
    paths = [f"{key}={json.dumps(path.as_posix(), ensure_ascii=False)}" for key, path in quoted.items()]
    epochs = [f"train.epochs={entry.epochs}"] if entry.epochs else []
    return ["trainer", *entry.overrides, "dataset=folder", *paths, *epochs]


def run(entry: Entry, root: Path, peers: Path, weights: str, log: Path) -> Record:
    record = {
        "role": "ours" if entry.overrides else "peer",
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": machine(),
    }
    python = interpreter("torch" if entry.name == "fastai" else None, peers)
    if not entry.overrides:
        ask = f"from importlib.metadata import version; print(version({entry.name!r}))"
        version = subprocess.run([python, "-c", ask], capture_output=True, encoding="utf-8", check=False).stdout.strip()
        if not version:
            advice = f"{entry.name} is not installed. Run benchmarks/install_peers.sh, or name its folder in --peers."
            return {**record, "status": "missing", "error": advice}
        record["version"] = version
    with TemporaryDirectory(prefix="benchmarks-") as scratch, log.open("wb") as stream:
        output = Path(scratch, "run")
        environment = {
            **os.environ,
            **({"XDG_CACHE_HOME": str(Path(scratch, "cache"))} if entry.overrides else KEEP_FREED_MEMORY),
            "CUDA_VISIBLE_DEVICES": "-1",
            "HF_HUB_CACHE": weights,
            "HF_HUB_OFFLINE": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PROJECT), os.environ.get("PYTHONPATH")])),
        }
        arguments = [python, "-m", *command(entry, root, output)]
        started = perf_counter()
        done = subprocess.run(arguments, env=environment, stdout=subprocess.PIPE, stderr=stream, check=False)
        seconds = perf_counter() - started
        stream.write(done.stdout)
        if done.returncode:
            return {**record, "status": "failed", "error": f"exit status {done.returncode}; see {log}"}
        if entry.overrides:
            accuracy = json.loads((output / "summary.json").read_bytes())["test"]["accuracy"]
        else:
            accuracy = float(done.stdout.splitlines()[-1])
    return {**record, "status": "ok", "accuracy": accuracy, "seconds": seconds}


def race(entries: Sequence[Entry], root: Path, peers: Path, out: Path, say: Callable[[str], None]) -> Record:
    """Each result is saved as it comes, beside the earlier ones. Returns the new ones."""
    check_layout(root)
    results, new = load(out), {}
    try:
        (out / "logs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from error
    weights = download(entries)
    for file in filter(Path.is_file, root.glob("*/*/*")):
        file.read_bytes()  # or the first contender alone would wait for the disk
    kept = results.setdefault(root.name, {})
    for entry in entries:
        say(f"{entry.label} ...")
        record = new[entry.label] = run(entry, root, peers, weights, out / "logs" / f"{root.name}-{entry.name}.log")
        say("  " + (record.get("error") or f"{record['accuracy']:.1%} in {record['seconds']:.0f} s"))
        if record["status"] == "ok" or "accuracy" not in kept.get(entry.label, {}):
            kept[entry.label] = record
        content = json.dumps({"format_version": FORMAT_VERSION, "photos": results}, indent=1)
        (out / "accuracy.json").write_text(content + "\n", encoding="utf-8")
    return new


def load(out: Path) -> dict[str, Record]:
    """The records by the photo folder's name, then by the contender's label."""
    path = out / "accuracy.json"
    try:
        saved = json.loads(path.read_bytes()) if path.exists() else {"format_version": FORMAT_VERSION, "photos": {}}
    except ValueError:
        saved = None
    match saved:
        case {"format_version": version, "photos": dict(results)} if version == FORMAT_VERSION:
            return results
    raise UserError(f"{path} does not hold results of the photo race. Move it, or choose another --out.")


def show(out: Path, say: Callable[[str], None]) -> None:
    """Print the saved results as a table, and draw them."""
    results = load(out)
    if not results:
        raise UserError(f"{out} holds no results to draw. Run the race first, or choose another --out.")
    rows = [_row(data, label, record) for data, records in results.items() for label, record in records.items()]
    machines = dict.fromkeys(record["machine"] for records in results.values() for record in records.values())
    print(f"Machine: {'; '.join(machines)}.\n\n{table(['Photos', 'Process', 'Test accuracy', 'Time'], rows)}")
    if importlib.util.find_spec("matplotlib"):
        from benchmarks.chart import draw_accuracy

        draw_accuracy(results, out / "accuracy.svg")
    else:
        say("No chart was drawn, because matplotlib is not installed.")
    say(f"The results and each contender's log are in {out}.")


def _row(data: str, label: str, record: Record) -> list[str]:
    name = f"{label} ({record['version']})" if "version" in record else label
    if record["status"] != "ok":
        return [data, name, f"{record['status']}: {record['error']}", ""]
    return [data, name, f"{record['accuracy']:.1%}", f"{record['seconds']:.0f} s"]
