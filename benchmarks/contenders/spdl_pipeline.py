"""SPDL: a pool of threads, each of which takes a batch through FFmpeg. Batches are NHWC."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import spdl.io
from numpy.typing import NDArray
from spdl.pipeline import PipelineBuilder

from benchmarks.contenders.by_hand import Normalize, random_crop
from benchmarks.timing import Batch, Stream
from benchmarks.workload import SHRINKS, Workload

NO_PROBING = spdl.io.demux_config(format="jpeg_pipe")


def load(workload: Workload, threads: int, shrink: bool) -> Stream:
    samples, normalize = list(zip(*workload.photos(), strict=True)), Normalize(workload)

    def shuffled() -> Iterator[list[tuple[str, int]]]:
        while True:
            order = random.sample(samples, len(samples))
            yield from (
                order[start : start + workload.batch_size] for start in range(0, len(order), workload.batch_size)
            )

    def assemble(batch: list[tuple[str, int]]) -> Batch:
        images = np.empty((len(batch), *normalize.scale.shape), np.float32)
        for (path, _), image in zip(batch, images, strict=True):
            normalize(_augment(Path(path).read_bytes(), workload.shape[-1], shrink), image)
        return images, np.array([label for _, label in batch])

    builder = PipelineBuilder().add_source(shuffled()).pipe(assemble, concurrency=threads, output_order="input")
    pipeline = builder.add_sink().build(num_threads=threads, max_failures=0)
    return Stream(workload, iter(pipeline), channels_axis=-1)


def _augment(photo: bytes, side: int, shrink: bool) -> NDArray[np.uint8]:
    crop = random_crop(photo, side, shrink)
    filters = [
        f"crop={crop.width}:{crop.height}:{crop.left}:{crop.top}",
        f"scale={side}:{side}:flags=bilinear",  # which antialiases, unlike fast_bilinear
        "format=rgb24",
        *(["hflip"] if random.random() < 0.5 else []),
    ]
    decoding = spdl.io.decode_config(decoder_options={"lowres": str(SHRINKS.index(crop.shrink))})
    image = spdl.io.load_image(photo, demux_config=NO_PROBING, decode_config=decoding, filter_desc=",".join(filters))
    return spdl.io.to_numpy(image)
