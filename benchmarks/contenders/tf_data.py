"""tf.data, from the textbook pipeline to one that gathers and augments whole batches. Batches are NHWC."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.timing import Stream
from benchmarks.workload import CROP_AREA, CROP_ATTEMPTS, CROP_RATIO, PADDING, SHRINKS, Workload

Dataset = tf.data.Dataset
PARALLEL = {"num_parallel_calls": tf.data.AUTOTUNE}


def load(workload: Workload, pipeline: str) -> Stream:
    return _stream(workload, batches(workload, pipeline))


def load_floats(workload: Workload, prefetch: bool) -> Stream:
    images, labels = workload.arrays()
    dataset = Dataset.from_tensor_slices((images / np.float32(255), labels)).batch(workload.batch_size).repeat()
    return _stream(workload, dataset.prefetch(tf.data.AUTOTUNE) if prefetch else dataset)


def load_photos(workload: Workload, **decoding: bool) -> Stream:
    dataset = Dataset.from_tensor_slices(workload.photos()).shuffle(workload.images)
    dataset = dataset.map(partial(_crop_photo, workload, **decoding), **PARALLEL).batch(workload.batch_size)
    return _stream(workload, dataset.repeat().prefetch(tf.data.AUTOTUNE))


def batches(workload: Workload, pipeline: str, whole_batches: bool = False) -> Any:
    """Endless epochs of shuffled, transformed batches."""
    images, labels = map(tf.constant, workload.arrays())
    count, size = workload.images, workload.batch_size
    if pipeline == "gather":

        def epoch(_: Any) -> Any:
            order = tf.random.shuffle(tf.range(count))
            if whole_batches:
                return Dataset.from_tensor_slices(tf.reshape(order[: count - count % size], [-1, size]))
            return Dataset.range(0, count, size).map(lambda start: order[start : start + size])

        def fetch(rows: Any) -> Any:
            return _transform_batch(workload, tf.gather(images, rows), tf.gather(labels, rows))

        dataset = Dataset.counter().flat_map(epoch).map(fetch, **PARALLEL)
    else:
        dataset = Dataset.from_tensor_slices((images, labels)).shuffle(count)
        if pipeline == "batch-then-map":
            dataset = dataset.batch(size).repeat().map(partial(_transform_batch, workload), **PARALLEL)
        else:
            dataset = dataset.map(partial(_transform_image, workload), **PARALLEL).batch(size).repeat()
    return dataset.prefetch(tf.data.AUTOTUNE)


def _stream(workload: Workload, dataset: Any) -> Stream:
    return Stream(workload, iter(dataset), channels_axis=-1)


def _normalize(workload: Workload, images: Any) -> Any:
    floats = tf.cast(images, tf.float32)
    if workload.data == "digits":
        return floats * (1 / 255)
    # Broadcasting over three channels is slow in TensorFlow, so the constants are as large as an image.
    channels, *size = workload.shape
    mean, std = (np.broadcast_to(values, (*size, channels)) for values in workload.statistics(255))
    return (floats - mean) * (1 / std)


def _transform_image(workload: Workload, image: Any, label: Any) -> Any:
    padded = tf.pad(image, [[PADDING, PADDING], [PADDING, PADDING], [0, 0]])
    return _normalize(workload, tf.image.random_flip_left_right(tf.image.random_crop(padded, image.shape))), label


def _transform_batch(workload: Workload, images: Any, labels: Any) -> Any:
    if workload.data == "cifar":
        count, side = tf.shape(images)[0], workload.shape[-1]
        rows, columns = tf.unstack(tf.random.uniform([2, count, 1], 0, 2 * PADDING + 1, tf.int32) + tf.range(side))
        columns = tf.where(tf.random.uniform([count, 1]) < 0.5, columns[:, ::-1], columns)
        padded = tf.pad(images, [[0, 0], [PADDING, PADDING], [PADDING, PADDING], [0, 0]])
        images = tf.gather(tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)
    return _normalize(workload, images), labels


def _crop_photo(workload: Workload, path: Any, label: Any, *, shrink: bool, fancy_upscaling: bool) -> Any:
    """Decode only the part of the file that the crop keeps, and with `shrink` no finer than the output needs."""
    content = tf.io.read_file(path)
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(content),
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=CROP_RATIO,
        area_range=CROP_AREA,
        max_attempts=CROP_ATTEMPTS,
        use_image_if_no_bounding_boxes=True,
    )
    box = tf.concat([corner[:2], size[:2]], 0)

    def decode(ratio: int) -> Any:
        return tf.image.decode_and_crop_jpeg(content, box // ratio, 3, ratio, fancy_upscaling)

    if shrink:
        choice = tf.reduce_sum(tf.cast(tf.reduce_min(size[:2]) >= workload.shape[-1] * np.array(SHRINKS[1:]), tf.int32))
        crop = tf.switch_case(choice, [partial(decode, ratio) for ratio in SHRINKS])
    else:
        crop = decode(1)
    return _normalize(workload, tf.image.random_flip_left_right(tf.image.resize(crop, workload.shape[1:]))), label
