"""train.compile: compiles the training pass before the first step, so that start-up bears the cost."""

import torch

from trainer.config.schema import TrainConfig
from trainer.engine.learner import Learner
from trainer.engine.resizing import resized
from trainer.errors import UserError
from trainer.loading.loader import Loader
from trainer.reporting.log import log
from trainer.strategies.data_parallel import CANNOT_COMPILE
from trainer.strategies.replica import replica_in

# CUDA graphs run once to warm up, and are recorded on the second pass.
REHEARSALS = 2
WITHOUT_GRAPHS = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}


def compile_mode(config: TrainConfig, device_type: str, ranks: int) -> str:
    """Return the mode for torch.compile, without CUDA graphs where they cannot be used.

    They write each pass's gradients over the last one's, and cannot record DDP's communication.
    """
    mode = config.compile if isinstance(config.compile, str) else "reduce-overhead"
    return mode if device_type == "cuda" and config.accumulate == ranks == 1 else WITHOUT_GRAPHS.get(mode, mode)


def compile_training(learner: Learner, loader: Loader) -> None:
    strategy, size = learner.strategy, loader.order.global_size(0)
    if strategy.name == "dp":
        raise UserError(f"train.compile: {CANNOT_COMPILE}")
    if size < 2 * strategy.world.ranks:
        raise UserError("train.compile needs two images or more for each device. Raise loader.batch_size.")
    mode = compile_mode(learner.config, strategy.device.type, strategy.world.ranks)
    log.info("Compiling the model (mode %s), which may take a minute or two the first time.", mode)
    first = next(loader.read(0))
    try:
        for batch in (resized(first, scale) for scale in dict.fromkeys(learner.config.progressive_resize or [1])):
            replica_in(learner.wrapped).compile_for(batch.inputs.shape, mode)
            for _ in range(REHEARSALS):
                with learner.rehearsing():
                    learner.backward(batch, size, size, last=True)
    except torch._dynamo.exc.TorchDynamoException as error:
        cause = str(error).strip().partition("\n\n")[0]
        raise UserError(f"torch.compile failed: {cause}\nMend that, or set train.compile=false.") from error
