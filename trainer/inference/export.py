"""A run's model as one ONNX or safetensors file, with its class names and its preprocessing."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from trainer.console import console
from trainer.engine.checkpoints import bare_weights
from trainer.errors import RunError, UserError
from trainer.extras import import_extra
from trainer.inference.forward import transform_one
from trainer.inference.opening import Trained
from trainer.inference.output_file import output_path, writing
from trainer.inference.preprocessing import describe_preprocessing
from trainer.models.build import check_model
from trainer.models.tta import with_views
from trainer.seeding import host_generators_restored, seed_host
from trainer.strategies.replica import Replica

FORMAT_VERSION = 1
LIBRARIES = {".onnx": ("onnx", "onnxscript", "onnxruntime"), ".safetensors": ("safetensors",)}
PHOTO_SIZE = (512, 512)
TOLERANCE = 1e-3  # of the largest logit


def export_path(path: str | os.PathLike[str], *, overwrite: bool) -> Path:
    """Refuses a wrong name or a missing library before any work."""
    output = output_path(path, tuple(LIBRARIES), overwrite=overwrite)
    for library in LIBRARIES[output.suffix.lower()]:
        import_extra(library, "export", f"Writing {output.name}")
    return output


def export(trained: Trained, path: str | os.PathLike[str], *, overwrite: bool, **options: bool) -> Path:
    output, typed = export_path(path, overwrite=overwrite), trained.config
    trained.model.eval().cpu()
    pipeline, inputs = trained.pipeline(), trained.inputs
    with host_generators_restored():
        seed_host(typed.seed)
        noise = torch.randint(256, (3, inputs.channels, *(inputs.size or PHOTO_SIZE)), dtype=torch.uint8)
        examples = torch.stack([transform_one(pipeline, x / 255 if inputs.dtype == "float32" else x) for x in noise])
    check_model(trained.model, examples, len(trained.classes))
    preprocessing = describe_preprocessing(inputs, pipeline)
    facts = {
        "format_version": FORMAT_VERSION,
        "classes": trained.classes,
        "input_shape": list(examples.shape[1:]),
        "preprocessing": preprocessing,
        "model": typed.model.model_dump(by_alias=True),
        "weights": trained.weights,
        "tta": typed.tta,
        "inputs": inputs.as_dict(),
        "data": trained.checkpoint["data"],
    }
    metadata = {key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()}

    with writing(output, overwrite=overwrite) as draft, host_generators_restored():
        if output.suffix.lower() == ".onnx":
            _write_onnx(trained, examples, metadata, draft)
        else:
            _write_safetensors(trained, metadata, draft)
    if own_steps := [step["name"] for step in preprocessing["steps"] if step["op"] == "custom"]:
        console.print(
            f"Warning: the file only names these steps of transform.eval, so whoever uses it must repeat them: "
            f"{', '.join(own_steps)}.",
            style="yellow",
        )
    shape = "×".join(map(str, examples.shape[1:]))
    console.print(f"Wrote {output} ({output.stat().st_size / 1e6:,.1f} MB), which takes float32 images of N×{shape}.")
    return output


def _write_safetensors(trained: Trained, metadata: dict[str, str], path: Path) -> None:
    from safetensors.torch import save

    # Copies, as the format refuses tied weights.
    tensors = {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in bare_weights(trained.model).items()
        if isinstance(value, Tensor)
    }
    path.write_bytes(save(tensors, {"format": "pt", **metadata}))


def _write_onnx(trained: Trained, examples: Tensor, metadata: dict[str, str], path: Path) -> None:
    model = with_views(Replica(trained.model, "fp32").eval(), trained.config.tta)
    try:
        with _exporter_hushed():
            program = torch.onnx.export(
                model,
                (examples[:2],),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"The model cannot be expressed in ONNX: {cause}\nThe usual cause is Python code that branches on a "
            "tensor's values. Rewrite that, or export to a .safetensors file."
        ) from error
    assert program is not None
    program.model.metadata_props.update(metadata)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path)
    _compare(model, examples, path)


def _compare(model: nn.Module, examples: Tensor, path: Path) -> None:
    """On batch sizes that the exporter has not seen."""
    import onnxruntime

    with torch.no_grad():
        expected = model(examples)
    for count in (1, len(examples)):
        try:
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            (logits,) = session.run(None, {"images": examples[:count].numpy()})
            limit = TOLERANCE * max(1.0, float(expected.abs().max()))
            torch.testing.assert_close(torch.from_numpy(logits), expected[:count], rtol=0, atol=limit)
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise RunError(
                f"The ONNX graph does not give the model's answers for a batch of {count}, so nothing was written: "
                f"{error}\nMake the model's evaluation free of randomness and of the batch size, or export to a "
                ".safetensors file."
            ) from error


@contextmanager
def _exporter_hushed() -> Iterator[None]:
    """It warns of torch's own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("ignore", FutureWarning)
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        yield
