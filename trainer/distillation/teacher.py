"""Opens the teacher, and asks it once about each training image."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
import xxhash
from torch import Tensor

from trainer.config import importing_from
from trainer.config.paths import absolute
from trainer.config.schema import LoaderConfig, Precision
from trainer.console import progress_bar
from trainer.distillation.embeddings import find_last_layer
from trainer.distillation.lessons import Lessons, directions_of, read_table, write_table
from trainer.errors import UserError
from trainer.features.backbone import digest_of, fastest_attention
from trainer.features.cache import cache_limit
from trainer.features.last_layer import record_calls
from trainer.features.table import batch_by_batch, compute_table
from trainer.host import available_memory
from trainer.inference.new_images import LikeTraining
from trainer.inference.opening import open_trained
from trainer.inference.preprocessing import needed_inputs
from trainer.loading.build import Consumer
from trainer.models.tta import with_views
from trainer.reporting.text import counted, listed
from trainer.seeding import host_generators_restored
from trainer.strategies.precision import choose_precision
from trainer.strategies.replica import Replica
from trainer.training.build_learner import LearnerBuilder
from trainer.training.build_loaders import make_loader, uses_channels_last
from trainer.training.given import Given

MOST_AT_ONCE = 32
MEMORY_SHARE = 0.25  # the table is briefly held more than once


class Teacher:
    """An earlier run, opened to teach this one. Every rank makes one, and calls each method."""

    def __init__(self, builder: LearnerBuilder, *, with_outputs: bool, with_embeddings: bool) -> None:
        self._path = path = str(builder.config.distill.teacher)
        self._builder, self._data, self._strategy = builder, builder.data, builder.strategy
        with self._named():
            if not absolute(path).exists():
                fix = "Put it back, or name its new place" if builder.restoring else "Give the folder of a run"
                raise UserError(f"it does not exist. {fix}.")
            if absolute(path).is_file() and absolute(path).suffix != ".pt":
                raise UserError("it is no checkpoint, and an exported model cannot teach. Give the folder of its run.")
            overrides = [f"trust={builder.config.trust}", f"code={builder.config.code}"]
            self._trained = trained = open_trained(path, "best", overrides, Given())
            columns = self._matched_classes()
            self._columns = columns if with_outputs else []
            self._images = LikeTraining(self._data.train.images, needed_inputs(trained))
            with importing_from([trained.config.working_dir]):
                head = find_last_layer(trained.model, trained.inputs.shape, len(trained.classes), torch.device("cpu"))
        self.file, self.head = trained.file, head if with_embeddings else None
        self.identity = self._digest()

    def lessons(self) -> Lessons:
        trained, strategy, dataset = self._trained, self._strategy, self._builder.config.dataset.arguments
        outputs, rows = len(trained.classes) if self._columns else 0, np.unique(self._data.train.rows)
        shape = len(rows), outputs + (self.head.width if self.head else 0)
        precision, _ = choose_precision(trained.config.train, strategy.support(), reopened=True)

        def cache_key() -> str | None:
            if self._images.runs_user_code or dataset.get("cache") is False:  # only a few such images are ever compared
                return None
            how = f"{self.identity} {trained.config.model} {precision} {strategy.device.type} {outputs} {shape}"
            return f"lessons of {how} on {self._images.fingerprint()}: {xxhash.xxh3_128_hexdigest(rows.data)}"

        with self._named():
            if strategy.largest(4 * shape[0] * shape[1] > MEMORY_SHARE * available_memory()):
                raise UserError(
                    f"its {shape[1]:,} numbers for each of {shape[0]:,} images do not fit in memory. Use fewer images, "
                    "or set distill.output_weight or distill.embedding_weight to 0."
                )
            key = strategy.from_main(cache_key)
            if (table := strategy.from_main(lambda: read_table(key) if key else None)) is None:
                table = self._asked(precision)
                if not table.isfinite().all():
                    raise UserError("it gives NaN or infinity for some training images. Choose another.")
                if key and strategy.is_main:
                    write_table(key, table, cache_limit(self._builder.config))
        logits = trained.objective.calibrated(table[:, :outputs])[:, self._columns] if outputs else table[:, :0]
        return Lessons(rows, logits, directions_of(table[:, outputs:]))

    def _asked(self, precision: Precision) -> Tensor:
        """Return a row of the teacher's outputs and its embedding for each training image."""
        trained, device, world = self._trained, self._strategy.device, self._strategy.world
        batches = LoaderConfig(batch_size=min(trained.config.loader.batch_size, MOST_AT_ONCE) * world.ranks)
        config = trained.config.model_copy(update={"loader": batches})
        consumer = Consumer(device, uses_channels_last(config, device), world)
        replica = Replica(trained.model, precision)
        forward = with_views(replica.eval(), config.tta)

        def answers(images: Tensor) -> Tensor:
            if not self.head:
                return forward(images)
            logits, calls = record_calls(forward, images, [self.head.layer])
            return torch.cat([logits, calls[-1].embeddings], 1) if self._columns else calls[-1].embeddings

        with importing_from([config.working_dir]), fastest_attention(replica, device):
            split = replace(self._data.train, images=self._images)
            loader = make_loader(config, split, len(trained.classes), consumer, training=False)
            trained.model.to(device)
            if consumer.channels_last:
                trained.model.to(memory_format=torch.channels_last)
            trained.check(loader.shape, device)
            with progress_bar(f"Showing the teacher {counted(len(split), 'training image')}", len(split)) as advance:
                return compute_table([loader], batch_by_batch(answers), self._strategy, advance)

    def _matched_classes(self) -> list[int]:
        """Return the teacher's number for each of the student's classes."""
        if type(self._trained.objective.labelling) is not type(self._builder.objective.labelling):
            raise UserError("it has another objective. Train it with the objective of this run.")
        theirs, ours = {name: number for number, name in enumerate(self._trained.classes)}, self._data.classes
        odd = {"it lacks": sorted({*ours} - {*theirs}), "the data lacks": sorted({*theirs} - {*ours})}
        if told := [f"{who} {listed(names, 4)}" for who, names in odd.items() if names]:
            raise UserError(f"it has other classes: {', and '.join(told)}. Train it on the classes of this data.")
        return [theirs[name] for name in ours]

    def _digest(self) -> str:
        """Return a digest of all that decides what the teacher says, and not of where it lies."""
        trained, config = self._trained, self._trained.config
        steps = [step.model_dump() for step in config.transform.eval.values() if step]
        facts = trained.classes, dict(trained.objective.fitted), trained.inputs.normalize, steps, config.tta
        weights = (each for each in trained.model.state_dict().values() if isinstance(each, Tensor))
        return digest_of(weights, json.dumps(facts, sort_keys=True))

    @contextmanager
    def _named(self) -> Iterator[None]:
        """Name the teacher in any UserError, and leave the student's random numbers as they were."""
        try:
            with host_generators_restored():
                yield
        except UserError as error:
            raise UserError(
                f"distill.teacher={self._path}: {str(error).removeprefix(f'run={self._path}: ')}"
            ) from error
