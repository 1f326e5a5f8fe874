"""A run's model as one file, with its class names and its preprocessing."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config.checking import check
from trainer.config.commands import command_line
from trainer.config.exported import WEIGHTS
from trainer.config.schema import ExportConfig
from trainer.console import console
from trainer.datasets import ArrayImages
from trainer.datasets.cache.values import remember
from trainer.engine.checkpoints import bare_weights
from trainer.errors import RunError, UserError
from trainer.extras import import_extra
from trainer.inference import pt2_file
from trainer.inference.forward import WithEmbedding, prepared
from trainer.inference.graph_parts import Answering, Graph, Preprocessing
from trainer.inference.int8 import Int8
from trainer.inference.metadata import as_metadata, describe
from trainer.inference.opening import Trained
from trainer.inference.output_file import output_path, refuse_input, writing
from trainer.inference.preprocessing import describe_preprocessing, needed_inputs
from trainer.inference.unfamiliar import familiarity_of
from trainer.models.build import check_model
from trainer.models.kernel_head import KernelHead
from trainer.models.tta import with_views
from trainer.reporting.text import listed
from trainer.seeding import host_generators_restored, seed_host
from trainer.strategies.replica import Replica
from trainer.training.seen import origin_key

LIBRARIES = {".onnx": ("onnx", "onnxscript", "onnxruntime"), ".pt2": (), WEIGHTS: ("safetensors",)}
PHOTO_SIZE = (512, 512)
OTHER_SIZES = ((301, 403), (97, 61))  # on which a graph that preprocesses is traced, and checked
TOLERANCE, RESIZED_TOLERANCE = 1e-3, 3e-2  # of the largest output. Resizing may round a pixel the other way.


def export_path(path: str | os.PathLike[str], *, overwrite: bool) -> Path:
    """Return the output's path, refusing a wrong name or a missing library before any work."""
    output = output_path(path, tuple(LIBRARIES), overwrite=overwrite)
    for library in LIBRARIES[output.suffix.lower()]:
        import_extra(library, "export", f"Writing {output.name}")
    return output


def export(trained: Trained, path: str | os.PathLike[str], *, overwrite: bool, **options: bool) -> Path:
    """Write the model in the format of the path's suffix, and say what the file takes."""
    output = export_path(path, overwrite=overwrite)
    suffix, chosen = output.suffix.lower(), check(trained.config.export.model_dump() | options, ExportConfig, "export")
    _refuse_export(trained, output, chosen)
    familiarity = familiarity_of(trained) if trained.config.predict.unfamiliar else None
    console.print(f"Exporting to {output}")
    trained.model.eval().cpu().to(memory_format=torch.contiguous_format)  # torch.export warns of others
    inputs = needed_inputs(trained)
    recipe = describe_preprocessing(inputs, trained.pipeline())
    own_steps = ", ".join(step["name"] for step in recipe["steps"] if step["op"] == "custom")
    obstacle = _obstacle_to_preprocessing(trained, own_steps)
    front = Preprocessing(recipe["steps"]) if chosen.preprocess and suffix != WEIGHTS else None
    if front and obstacle:
        raise UserError(f"export.preprocess=true: {obstacle}, or set export.preprocess=false.")
    _, examples = _noise(trained, trained.inputs.size or PHOTO_SIZE)
    check_model(trained.model, examples, len(trained.classes))
    facts = describe(replace(trained, inputs=inputs), list(examples.shape[1:]), recipe)
    facts["preprocess"] = bool(front)
    if familiarity:  # a graph has the numbers inside
        facts["familiarity"] = suffix != WEIGHTS or {name: each.tolist() for name, each in familiarity.named_buffers()}
    int8 = Int8(trained, chosen.int8_tolerance) if chosen.int8 else None

    with writing(output, overwrite=overwrite) as draft, host_generators_restored(), _libraries_hushed():
        tracing = _Tracing(trained, examples, front, familiarity)
        if suffix == WEIGHTS:
            _write_safetensors(trained, as_metadata(facts), draft)
        elif suffix == ".pt2":
            tracing.write_pt2(facts, draft)
        else:
            facts = tracing.write_onnx(facts, draft, int8)
    remember(origin_key(output), str(trained.file))
    if int8:
        int8.show(facts["int8"])
    if own_steps:
        console.print(
            f"Warning: the file only names these steps of transform.eval, so whoever uses it must repeat them: "
            f"{own_steps}.",
            style="yellow",
        )
    takes = f"float32 images of N×{'×'.join(map(str, examples.shape[1:]))}"
    if front:
        takes = f"uint8 images of N×height×width×{recipe['channels']}, of any size"
    if suffix != WEIGHTS:
        takes += f". Its outputs: {listed(tracing.answering.names[1:])}"
    console.print(f"Wrote {output} ({output.stat().st_size / 1e6:,.1f} MB), which takes {takes}.")
    if not (front or obstacle or suffix == WEIGHTS):
        console.print(
            "With export.preprocess=true it would take photos of any size, and resize and normalize them itself."
        )
    return output


def _refuse_export(trained: Trained, output: Path, chosen: ExportConfig) -> None:
    if isinstance(trained.model, Graph):
        raise UserError(
            f"{trained.file} is a finished graph, and cannot be exported again. Export from its run's folder."
        )
    if chosen.int8 and output.suffix.lower() != ".onnx":
        raise UserError(f"export.int8=true is for .onnx files, not {output.name}. Change one or the other.")
    if chosen.int8 and trained.config.predict.unfamiliar:
        raise UserError("export.int8=true would shift the threshold of predict.unfamiliar=true. Set one to false.")
    refuse_input(output, trained.config, trained.stored)
    if output.exists() and output.samefile(trained.file):
        raise UserError(f"{output} is the file being exported, so it is not replaced. Choose another output.")
    if not chosen.landmarks and any(isinstance(part, KernelHead) for part in trained.model.modules()):
        again = command_line("task=train", f"run={trained.folder.path if trained.folder else 'ITS_RUN'}")
        raise UserError(
            "This model's head holds the features of single training photos, so whoever has the file could tell "
            f"whether a photo was among them. Train a head that holds none, which is quick from the cache: {again}\n"
            "Or, if the photos are no secret from them, add export.landmarks=true."
        )


def _obstacle_to_preprocessing(trained: Trained, own_steps: str) -> str:
    if own_steps:
        return f"these steps of transform.eval cannot go in a graph: {own_steps}. Drop them"
    if not trained.pipeline().gives.size_is_known:
        return "transform.eval gives images of many sizes, and a network is traced for one. End it with a CenterCrop"
    return ""


def _noise(trained: Trained, size: Any) -> tuple[Tensor, Tensor]:
    """Return three random images as uint8 N×H×W×C, and as `predict` would prepare them."""
    with host_generators_restored():
        seed_host(trained.config.seed)
        pixels = torch.randint(256, (3, *size, trained.inputs.channels), dtype=torch.uint8)
        images = prepared(trained, ArrayImages(pixels.numpy()), None)
        return pixels, torch.stack([image for _, image in images]).contiguous()


def _write_safetensors(trained: Trained, metadata: dict[str, str], path: Path) -> None:
    from safetensors.torch import save

    # Copies, as the format refuses tied weights.
    tensors = {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in bare_weights(trained.model).items()
        if isinstance(value, Tensor)
    }
    path.write_bytes(save(tensors, {"format": "pt", **metadata}))


@dataclass
class _Tracing:
    trained: Trained
    examples: Tensor
    front: nn.Module | None
    familiarity: nn.Module | None

    def __post_init__(self) -> None:
        model, views = Replica(self.trained.model, "fp32").eval(), self.trained.config.tta
        network: nn.Module = with_views(model, views)
        names = ["probabilities"] if self.front else []
        if self.familiarity:
            network = nn.Sequential(WithEmbedding(model, views), self.familiarity)
            names += ["familiarity", "unfamiliar"]
        self.answering = Answering(network, self.trained.objective, names).eval()
        self.pixels = torch.zeros((2, *OTHER_SIZES[0], self.trained.inputs.channels), dtype=torch.uint8)

    def write_pt2(self, facts: dict[str, Any], path: Path) -> None:
        example, axes = (self.pixels, range(3)) if self.front else (self.examples[:2].clone(), range(1))
        with _expressed_in("torch.export"):
            whole, free = pt2_file.Whole(self.front, self.answering), dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            pt2_file.write(whole.eval(), example, free, as_metadata(facts), path)
        self._compare(lambda: pt2_file.open_whole(path))

    def write_onnx(self, facts: dict[str, Any], path: Path, int8: Int8 | None) -> dict[str, Any]:
        """Write the graph, and return the facts as they were written."""
        from trainer.inference import onnx_file

        with _expressed_in("ONNX"):
            free: dict[int, Any] = {0: torch.export.Dim("batch")}
            onnx_file.trace(self.answering, self.examples[:2], free, self.answering.names).save(path)
            front = onnx_file.trace_front(self.front.eval(), self.pixels) if self.front else None
        self._compare(lambda: onnx_file.open_whole(path, front))
        if int8:
            facts = facts | {"int8": int8.convert(path, self.examples[:1])}
        onnx_file.finish(path, front, as_metadata(facts))
        return facts

    def _compare(self, open_graph: Callable[[], Callable[[Tensor], list[Tensor]]]) -> None:
        """Compare the graph with the model, on sizes of batch and of image that the exporter has not seen."""
        console.print("Checking the graph's answers against the model's")
        given, images = _noise(self.trained, OTHER_SIZES[1]) if self.front else (self.examples, self.examples)
        with torch.no_grad():
            _, *expected = self.answering(images)
            try:
                graph = open_graph()
                for count in (1, len(given)):
                    for found, wanted in zip(graph(given[:count]), expected, strict=True):
                        if not wanted.is_floating_point():  # a verdict, which rounding may turn
                            continue
                        limit = (RESIZED_TOLERANCE if self.front else TOLERANCE) * max(1.0, float(wanted.abs().max()))
                        torch.testing.assert_close(found, wanted[:count], rtol=0, atol=limit)
            except Exception as error:  # onnxruntime's errors share no narrower base class
                raise RunError(
                    f"The graph does not give the model's answers, so nothing was written: {error}\nMake the model's "
                    "evaluation free of randomness and of the batch size, or export to a .safetensors file."
                ) from error


@contextmanager
def _expressed_in(form: str) -> Iterator[None]:
    console.print(f"Tracing the model for {form}")
    try:
        with redirect_stderr(io.StringIO()):  # where a failed trace prints its whole graph
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:  # tracing raises whatever the model's code does
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"The model cannot be expressed in {form}: {cause}\nThe usual cause is Python code that branches on a "
            "tensor's values. Rewrite that, or export to a .safetensors file."
        ) from error


@contextmanager
def _libraries_hushed() -> Iterator[None]:
    """Silence the exporters' warnings about their own internals, which a user can do nothing about."""
    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("ignore", FutureWarning)
        # onnxruntime logs to the root, which would gain a lasting handler if it had none.
        logging.root.addHandler(handler := logging.NullHandler())
        restore.callback(logging.root.removeHandler, handler)
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        yield
