"""train.fast_features: runs a frozen backbone in its packed form, where that gives what the plain one does."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from trainer.config.schema import TrainConfig
from trainer.features.backbone import FrozenBackbone
from trainer.features.packing import gains_from_packing, pack
from trainer.models.build import ImageShape
from trainer.openmp import torch_threads_here
from trainer.reporting.log import log
from trainer.strategies.replica import AUTOCAST
from trainer.strategies.single import Strategy

MOST_STREAMS = 6  # more would wait for the GIL
IMAGES_PER_STREAM = 16
FEWEST_FOR_INT8 = 1000  # training images, below which it would save only seconds
ROUNDING = 0.05  # the error that packing may add, as a share of the features' length
INT8_ROUNDING = 0.25  # and int8, as a share of how much the user's images differ


class PackedBackbone(FrozenBackbone):
    """Runs the module's packed form on one image at a time, in threads that need not wait for each other."""

    def __init__(self, module: nn.Module, shape: ImageShape, strategy: Strategy, *, int8: bool = False) -> None:
        packed = pack(module.eval(), AUTOCAST.get(strategy.precision, torch.float32), int8=int8)
        super().__init__(packed, shape, strategy, channels_last=True)
        self.is_int8 = int8
        self._team = math.ceil(torch.get_num_threads() / MOST_STREAMS)
        self._streams = torch.get_num_threads() // self._team
        self.batch_size = IMAGES_PER_STREAM * self._streams

    def __call__(self, images: Iterable[Tensor] = ()) -> Tensor:
        with ThreadPoolExecutor(self._streams, "backbone", torch_threads_here, (self._team,)) as threads:
            return torch.cat(list(threads.map(self._of_one, list(images) or self._noise)))

    @torch.inference_mode()
    def _of_one(self, image: Tensor) -> Tensor:
        return self._module(self.noise().copy_(image)).float()


def wants_int8(config: TrainConfig, training_images: int) -> bool:
    return config.fast_features and config.precision == "auto" and training_images >= FEWEST_FOR_INT8


@torch.no_grad()
def make_backbone(
    module: nn.Module, shape: ImageShape, strategy: Strategy, config: TrainConfig, *, channels_last: bool
) -> FrozenBackbone:
    """Return the packed form if the config asks for it and it passes a trial, or else the plain one."""
    plain = FrozenBackbone(module, shape, strategy, channels_last=channels_last)
    if not (config.fast_features and gains_from_packing(module, strategy.device)):
        return plain
    wanted = module(noise := plain.noise())
    return _tried(module, strategy, noise, wanted, ROUNDING * wanted.norm(), int8=False) or plain


def int8_backbone(module: nn.Module, exact: FrozenBackbone, strategy: Strategy, images: Tensor) -> FrozenBackbone:
    """Return the int8 form if it errs far less than some of the user's `images` differ, or else `exact`."""
    if not isinstance(exact, PackedBackbone):
        return exact
    wanted = exact(images)
    return (
        _tried(module, strategy, images, wanted, INT8_ROUNDING * (wanted - wanted.mean(0)).norm(), int8=True) or exact
    )


def shape_of(images: Tensor) -> ImageShape:
    _, channels, height, width = images.shape
    return channels, height, width


def _tried(
    module: nn.Module, strategy: Strategy, images: Tensor, wanted: Tensor, allowed: Tensor, *, int8: bool
) -> PackedBackbone | None:
    try:
        packed = PackedBackbone(module, shape_of(images), strategy, int8=int8)
        if (packed(images) - wanted).norm() <= allowed:
            return packed
        reason = "that changes their features too much"
    except Exception as error:  # tracing runs the model's own code, and the operations are private to torch
        reason = str(error).partition("\n")[0]
    log.info(f"The frozen layers do not run {'in int8' if int8 else 'packed'}, which is faster: {reason}.")
    return None
