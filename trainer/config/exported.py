"""The metadata of an exported file, and the config that follows from it."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

from omegaconf import DictConfig

from trainer.config.checking import check
from trainer.config.edits import fill_defaults
from trainer.config.environment import without_unset
from trainer.config.migration import refuse_later, upgrade_export
from trainer.config.schema import Config
from trainer.config.targets import checked
from trainer.config.tree import Reference, Tree, map_text, to_config
from trainer.errors import TrainerError, UserError
from trainer.extras import import_extra

GRAPHS, WEIGHTS = (".onnx", ".pt2"), ".safetensors"
REQUIRED = ("format_version", "classes", "input_shape", "preprocessing", "model", "weights", "tta", "inputs")
OPTIONAL = ("data", "holdout", "objective", "fitted", "loss", "unsure_below", "familiarity", "custom_steps")


def is_exported(path: Path) -> bool:
    return path.suffix.lower() in (*GRAPHS, WEIGHTS) and path.is_file()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except TrainerError:
        raise
    except Exception as error:  # on damaged input these libraries raise nearly anything
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{path} cannot be read as an exported model ({type(error).__name__}: {cause}). Copy or export it again."
        ) from error


def read_facts(path: Path) -> dict[str, Any]:
    with reading(path):
        metadata = _metadata(path)
        if not metadata.keys() >= set(REQUIRED):
            raise UserError(
                f"{path} lacks the class names and the preprocessing that task=export writes, so it is another "
                "program's file or has lost its metadata. Give a file from task=export, or a run's folder."
            )
        facts = {key: json.loads(metadata[key]) for key in (*REQUIRED, *OPTIONAL) if key in metadata}
        refuse_later(facts["format_version"], path)
        return upgrade_export(facts)


def exported_config(path: Path) -> DictConfig:
    """Return a config for an exported file.

    It stands in for the run's stored config, and has only what predicting and scoring need.
    """
    facts = read_facts(path)
    with reading(path):
        decoding = {"channels": facts["inputs"]["channels"], **(facts["inputs"].get("decoding") or {})}
        tree = {
            **{key: facts[key] for key in ("model", "objective", "loss", "tta")},
            "dataset": {"_target_": f"{__name__}.no_data", **decoding, **facts["holdout"]},
            "transform": {"eval": dict(_eval_steps(facts, path))},
            "loader": {"batch_size": 32},
            "predict": {"unsure_below": facts["unsure_below"], "unfamiliar": bool(facts["familiarity"])},
            "optimizer": {"_target_": "torch.optim.SGD"},
            "scheduler": {"_target_": "torch.optim.lr_scheduler.ConstantLR"},
        }
        fill_defaults(tree)
        check(tree, Config)
        return to_config(map_text(tree, lambda text: Reference(without_unset(text)) if "${oc.env:" in text else text))


@checked
def no_data(**_arguments: Any) -> NoReturn:
    raise UserError(
        "An exported file does not say where its data is. Add dataset=folder dataset.root=PATH, "
        "or in Python give the data to evaluate."
    )


def _metadata(path: Path) -> dict[str, str]:
    if path.suffix.lower() == ".onnx":
        model = import_extra("onnx", "export", f"Reading {path}").load(path, "protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it holds no graph")
        return {entry.key: entry.value for entry in model.metadata_props}
    if path.suffix.lower() == WEIGHTS:
        with import_extra("safetensors", "export", f"Reading {path}").safe_open(path, "np") as file:
            return file.metadata() or {}
    with zipfile.ZipFile(path) as archive:
        members = map(PurePosixPath, archive.namelist())
        return {each.name: archive.read(str(each)).decode() for each in members if each.parent.name == "extra"}


def _eval_steps(facts: dict[str, Any], path: Path) -> Iterator[tuple[str, Tree]]:
    """Return the recorded steps as torchvision's, without the first ones, which follow from `inputs`."""
    inputs = facts["inputs"]
    is_float = inputs["dtype"] == "float32"
    steps = facts["preprocessing"]["steps"][bool(inputs["downscale"]) + bool(inputs["size"]) + is_float :]
    for position, step in enumerate(steps):
        arguments = {key: value for key, value in step.items() if key != "op"}
        match step:
            case {"op": "custom", "name": name}:
                if name not in facts["custom_steps"]:
                    raise UserError(
                        f"{path} only names the step {name} of transform.eval, so it cannot be repeated. "
                        "Open the run's folder, or export it again with that step outside any Compose."
                    )
                yield name, facts["custom_steps"][name]
                continue
            case {"op": "pad", "padding": [[top, bottom], [left, right]], "mode": mode, "fill": fill}:
                kind, arguments = "Pad", {"padding": [left, top, right, bottom], "padding_mode": mode, "fill": fill}
            case {"op": "grayscale", "channels": channels}:
                kind, arguments = "Grayscale", {"num_output_channels": channels}
            case {"op": "scale", "factor": factor} if not is_float and (factor == 1 or _is_8_bit_unit(factor)):
                kind, arguments, is_float = "ToDtype", {"dtype": "float32", "scale": factor != 1}, True
            case {"op": "scale", "factor": factor}:
                kind, arguments = "Normalize", {"mean": [0], "std": [1 / factor]}
            case _:
                kind = {"resize": "Resize", "center_crop": "CenterCrop", "normalize": "Normalize"}[step["op"]]
        yield f"{step['op']}_{position}", {"_target_": f"torchvision.transforms.v2.{kind}", **arguments}


def _is_8_bit_unit(factor: float) -> bool:
    return math.isclose(factor, 1 / 255, rel_tol=1e-6)
