"""NVIDIA DALI with every operator on the CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from benchmarks.timing import Batch, Stream
from benchmarks.workload import CROP_AREA, CROP_ATTEMPTS, CROP_RATIO, Workload


def load(workload: Workload, threads: int, layout: str, fast_idct: bool) -> Stream:
    @pipeline_def(batch_size=workload.batch_size, num_threads=threads, device_id=None)
    def photos() -> Any:
        files, classes = workload.photos()
        contents, labels = fn.readers.file(files=files, labels=classes, shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(
            contents,
            random_area=CROP_AREA,
            random_aspect_ratio=CROP_RATIO,
            num_attempts=CROP_ATTEMPTS,
            use_fast_idct=fast_idct,
        )
        images = fn.resize(crops, size=workload.shape[1:], interp_type=types.INTERP_LINEAR, antialias=True)
        mean, std = (values.tolist() for values in workload.statistics(255))
        flips = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, mirror=flips, mean=mean, std=std, output_layout=layout), labels

    def batches(pipeline: Any) -> Iterator[Batch]:
        while True:
            images, labels = pipeline.run()
            yield np.asarray(images.as_tensor()), labels.as_array()

    return Stream(workload, batches(photos()), channels_axis=1 + layout.index("C"))
