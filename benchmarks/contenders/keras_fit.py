"""Keras on TensorFlow, fed by the fastest tf.data pipeline or by arrays, with its progress bar off."""

import math
from time import perf_counter
from typing import Any

import keras
import numpy as np
from keras import layers

from benchmarks.contenders import tf_data
from benchmarks.timing import Fits, Window
from benchmarks.workload import CLASSES, HIDDEN, LEARNING_RATE, MOMENTUM, Workload


def train(workload: Workload, steps_per_execution: int, jit_compile: bool, source: str = "tf.data") -> Fits:
    model = network(workload)
    model.compile(
        keras.optimizers.SGD(LEARNING_RATE, MOMENTUM),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        steps_per_execution=steps_per_execution,
        jit_compile=jit_compile,
    )
    size = workload.batch_size

    if source == "arrays":
        pixels, labels = workload.arrays()
        images = pixels / np.float32(255)
        workload.check((images[:size], labels[:size]), channels_axis=-1)

        def fit(steps: int) -> Window:
            epochs = math.ceil(steps * size / workload.images)
            count = max(1, steps // epochs) * size
            seconds = _time_fit(model, images[:count], labels[:count], batch_size=size, epochs=epochs)
            return Window(epochs * len(images[:count]), seconds)
    else:
        # Whole batches only: another shape would make XLA compile again inside a window.
        batches = tf_data.batches(workload, "gather", whole_batches=True)
        workload.check(next(iter(batches)), channels_axis=-1)

        def fit(steps: int) -> Window:
            return Window(steps * size, _time_fit(model, batches, steps_per_epoch=steps, shuffle=False))

    return Fits(fit, first_steps=steps_per_execution)


def network(workload: Workload) -> Any:
    channels, *size = workload.shape
    if workload.model == "mlp":
        body = [layers.Flatten(), layers.Dense(HIDDEN, "relu")]
    else:
        body = [
            *(layers.Conv2D(6, 5), layers.MaxPool2D(), layers.ReLU()),
            *(layers.Conv2D(16, 5), layers.MaxPool2D(), layers.ReLU()),
            *(layers.Flatten(), layers.Dense(120, "relu"), layers.Dense(84, "relu")),
        ]
    return keras.Sequential([keras.Input((*size, channels)), *body, layers.Dense(CLASSES)])


def _time_fit(model: Any, *data: Any, **options: Any) -> float:
    """Seconds from the start of the first epoch to the end of the last, which leaves out what `fit` prepares."""
    times: list[float] = []

    def tick(*_: Any) -> None:
        times.append(perf_counter())

    clock = keras.callbacks.LambdaCallback(on_epoch_begin=tick, on_epoch_end=tick)
    model.fit(*data, **options, verbose=0, callbacks=[clock])
    return times[-1] - times[0]
