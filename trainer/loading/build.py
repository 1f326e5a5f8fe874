"""Picks the fastest path for a split and its pipeline, and assembles the loader."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from trainer.config.schema import LoaderConfig
from trainer.datasets.base import Split
from trainer.errors import UserError
from trainer.host import usable_cores
from trainer.loading.ahead import ReadingAhead, holding
from trainer.loading.device import DeviceFinisher, Uplink, can_index, fits_on, resident_copy
from trainer.loading.device_decoding import device_reader
from trainer.loading.finishing import Finisher, Finishing, HostFinisher, Staged
from trainer.loading.lanes import in_stretches
from trainer.loading.loader import Loader
from trainer.loading.memory import refuse_huge_batch, refuse_long_queue
from trainer.loading.order import Chunk, SampleOrder, World
from trainer.loading.plan import Plan, make_plan, sizes_in_turn
from trainer.loading.processes import ChunkReader, Processes, shared_memory_shortage
from trainer.loading.reading import Reader
from trainer.loading.workers import Inline, Itinerary, Threads, Workers
from trainer.transforms.fused import FusedPass
from trainer.transforms.pipeline import Pipeline

# A few milliseconds of the fused pass. Waking a thread and passing it the GIL can take one.
THREAD_CHUNK_BYTES = 32 << 20
INLINE_CHUNK_BYTES = 12 << 20
RESIDENT_SAMPLE_BYTES = 192  # about what a row, a label and the steps' parameters take
MOST_CHUNK_BATCHES = 256
ENLARGEMENT = 4  # of a side, from which on a user is warned
MOST_AUTO_WORKERS = 16
# Each thread holds chunks of its own, and a few of them already fill the memory bus.
MOST_AUTO_CHUNK_WORKERS = 4
NOT_ON_DEVICE = (
    "loader.decode_on_device is not used. It needs a CUDA GPU, image files with dataset.cache=false and no "
    "dataset.downscale, and a transform that begins with Resize or RandomResizedCrop and is batched throughout."
)


@dataclass(frozen=True)
class Consumer:
    """Who takes the batches, and how it wants them."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    channels_last: bool = False
    world: World = field(default_factory=World)
    handled_signals: tuple[int, ...] = ()
    # Kept busy by a model on the CPU. A run has set torch's threads by the time it makes its loaders.
    model_cores: int = field(default_factory=torch.get_num_threads)


def build_loader(
    split: Split, pipeline: Pipeline, config: LoaderConfig, consumer: Consumer, *, seed: int, training: bool
) -> Loader:
    may_fuse = consumer.device.type == "cpu" and config.path != "batched"
    plan = make_plan(pipeline, split.images, stock=config.path == "stock", may_fuse=may_fuse)
    order = _sample_order(split, plan, config, consumer.world, seed, training=training, mixes=bool(pipeline.mixer))
    reader = _checked_reader(split, pipeline, plan, order, consumer.device, training=training)
    shape = _finished_shape(plan, reader)
    finishing = Finishing(plan, pipeline.mixer, order, split.labels, reader.size, shape, consumer.channels_last)
    finisher = _host_finisher(finishing, reader) if may_fuse else _device_finisher(finishing, config, consumer.device)

    count, why = _auto_workers(plan, finisher, consumer) if config.num_workers == "auto" else (config.num_workers, "")
    queued, sample_bytes = count * (config.prefetch_factor or 2), _sample_bytes(finisher, reader)
    chunk_length = 1 if plan.by_image else _chunk_length(sample_bytes * order.batch_size, count)
    itinerary = Itinerary(len(order), chunk_length, across_epochs=training and config.persistent_workers)
    refuse_long_queue(queued, order, itinerary, sample_bytes)
    workers, warnings = _choose_workers(count, reader, finisher, itinerary, config, consumer)
    if order.blocks:
        workers = ReadingAhead(workers, order.blocks, order, itinerary, queued)
    if training:
        warnings += _training_warnings(reader, finisher, config)

    by_image = f"image by image, as {plan.reason}, then " if plan.by_image else ""
    return Loader(
        order=order,
        itinerary=itinerary,
        workers=workers,
        finisher=finisher,
        persistent=config.persistent_workers,
        shape=shape,
        steps=pipeline.names,
        path=_path(plan, finisher),
        num_workers=count,
        description=f"{by_image}{finisher.description} ({workers.description}{why})",
        warnings=warnings,
    )


def _sample_order(
    split: Split, plan: Plan, config: LoaderConfig, world: World, seed: int, *, training: bool, mixes: bool
) -> SampleOrder:
    blocks = split.images.blocks
    order = SampleOrder(
        # Scores do not depend on the order, so no two ranks need fetch the same block for them.
        in_stretches(split.rows, config.batch_size, world.shares) if blocks and not training else split.rows,
        config.batch_size,
        seed,
        shuffle=training and config.shuffle,
        drop_last=training and config.drop_last,
        world=world,
        noise_width=plan.noise_width,
        alternating=tuple(np.flatnonzero(plan.alternating).tolist()),
        classes=split.chosen_strata if training and config.balanced else None,
        with_partner=mixes,
        views=config.views if training else None,
        identities=split.digests if config.views else None,
        blocks=blocks,
    )
    if not len(order):
        raise UserError(
            f"loader.drop_last=true leaves no batch: loader.batch_size is {config.batch_size} and there are only "
            f"{len(split)} training samples. Lower the batch size or set loader.drop_last=false."
        )
    return order


def _checked_reader(
    split: Split, pipeline: Pipeline, plan: Plan, order: SampleOrder, device: torch.device, *, training: bool
) -> Reader:
    """Return the split's reader, unless a batch would not fit in memory at some step."""
    key, gives = "transform.train" if training else "transform.eval", pipeline.gives
    if gives.size_is_known:  # before even one such image is made
        refuse_huge_batch(order, gives.size, gives.channels * (4 if device.type == "cpu" else 1), key)
    reader = Reader(split.images, plan, order.blocks.sample(split.rows, 1) if order.blocks else split.rows, key)
    refuse_huge_batch(order, max(sizes_in_turn(plan.batched, reader.size), key=math.prod), reader.shape[2], key)
    return reader


def _path(plan: Plan, finisher: Finisher) -> str:
    if plan.by_image:
        return "stock" if plan.through_pil else "per-image"
    return "fused" if finisher.fused else "batched"


def _finished_shape(plan: Plan, reader: Reader) -> tuple[int, int, int]:
    """Run the batched steps on one blank image, which also shows their mistakes before the first step."""
    images = torch.from_numpy(np.zeros((1, *reader.shape), reader.dtype)).permute(0, 3, 1, 2)
    params = plan.draw_batched(np.full((1, plan.noise_width), 0.5), reader.size)
    for step, step_params in zip(plan.batched, params, strict=True):
        images = step.apply(images, torch.from_numpy(step_params))
    _, channels, height, width = images.shape
    return channels, height, width


def _training_warnings(reader: Reader, finisher: Finisher, config: LoaderConfig) -> Iterator[str]:
    if config.decode_on_device and not device_reader(reader, finisher):
        yield NOT_ON_DEVICE
    if reader.plan.array:
        (_, height, width, _), shape = reader.plan.array.pixels.shape, finisher.finishing.shape
        if shape[1] >= ENLARGEMENT * height:
            yield (
                f"The {width}×{height} images are enlarged to {shape[2]}×{shape[1]}, which is slow and only helps a "
                "pretrained model. To keep their size, use transform=normalize."
            )


def _host_finisher(finishing: Finishing, reader: Reader) -> Finisher:
    plan = finishing.plan
    fused = FusedPass(plan.batched, reader.size, reader.shape[2], merges_scales=plan.merges_scales)
    if reader.dtype != np.uint8 or not fused.length:
        return HostFinisher(finishing, None)
    fused.compile(planar=not finishing.channels_last)
    return HostFinisher(finishing, fused)


def _device_finisher(finishing: Finishing, config: LoaderConfig, device: torch.device) -> Finisher:
    images, resident = finishing.plan.array, None
    if images and not finishing.plan.by_image:
        wanted = fits_on(device, images) if config.resident == "auto" else config.resident
        if wanted and can_index(device, images):
            resident = resident_copy(images, device)
    return DeviceFinisher(finishing, Uplink(device, config.pin_memory), resident)


def _chunk_length(batch_bytes: int, workers: int) -> int:
    """Return the number of batches in a job."""
    chunk_bytes = INLINE_CHUNK_BYTES
    if workers:
        # Threads that can only take turns share the memory of those that can run, as fresh memory is slow to fill.
        chunk_bytes = THREAD_CHUNK_BYTES * min(workers, usable_cores(), MOST_AUTO_CHUNK_WORKERS) // workers
    return min(max(1, chunk_bytes // batch_bytes), MOST_CHUNK_BATCHES)


def _sample_bytes(finisher: Finisher, reader: Reader) -> int:
    """Return the most that a sample takes in a chunk, which holds it first as it was read and then as floats."""
    if finisher.resident is not None:
        return RESIDENT_SAMPLE_BYTES
    return max(4 * math.prod(finisher.finishing.shape), reader.image_bytes)


def _auto_workers(plan: Plan, finisher: Finisher, consumer: Consumer) -> tuple[int, str]:
    """Return the count that `loader.num_workers=auto` stands for, and the reason if that is 0 for want of cores."""
    if finisher.resident is not None:
        return 0, ""
    cores = usable_cores()
    if consumer.device.type != "cpu":
        cores = max(1, cores - 1)  # one keeps the GPU fed with work
    if plan.by_image:
        return min(cores, MOST_AUTO_WORKERS), ""
    if finisher.only_fused:
        # The pass is so brief that a thread gains nothing unless it has a core of its own.
        cores -= consumer.model_cores
    if cores <= 0:
        return 0, ", as the model uses every core"
    return min(cores, MOST_AUTO_CHUNK_WORKERS), ""


def _choose_workers(
    count: int,
    reader: Reader,
    finisher: Finisher,
    itinerary: Itinerary,
    config: LoaderConfig,
    consumer: Consumer,
) -> tuple[Workers, list[str]]:
    order, prefetch = finisher.finishing.order, config.prefetch_factor or 2
    read = device_reader(reader, finisher) if config.decode_on_device else None

    def job(chunk: Chunk) -> Staged:
        selection = order.select(chunk)
        with holding(order, selection.rows):
            return finisher.stage(selection, (read or reader)(selection))

    if not count:
        return Inline(job), []
    if not reader.plan.seeded:
        # A job may be waiting for storage that is down, which must not hold up a stop.
        return Threads(job, itinerary, count, prefetch, joins=not order.blocks), []
    shortage = shared_memory_shortage((count * prefetch + 2) * (order.own_batch_size + 1) * reader.image_bytes)
    source = ChunkReader(order, reader, through_shared_memory=not shortage)
    processes = Processes(source, finisher.stage, itinerary, count, config, consumer.handled_signals)
    return processes, [shortage] if shortage else []
