"""Opens the teacher, and asks it once about each training image."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np
import torch
import xxhash
from torch import Tensor

from trainer.config import importing_from
from trainer.config.paths import absolute
from trainer.config.schema import LoaderConfig, Precision
from trainer.console import progress_bar
from trainer.datasets.base import Indices
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB
from trainer.datasets.cache.store import GB
from trainer.distillation.embeddings import Tap, find_head
from trainer.distillation.lessons import Lessons, directions_of, read_table, write_table
from trainer.errors import UserError
from trainer.features.model_split import plain_attention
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
from trainer.training.seen import seen_in

MOST_AT_ONCE = 32
MEMORY_SHARE = 0.25  # the table is briefly held more than once


class Teacher:
    """Every rank makes one, and calls each method."""

    def __init__(self, builder: LearnerBuilder, *, with_outputs: bool, with_embeddings: bool) -> None:
        self._path = path = str(builder.config.distill.teacher)
        self._builder, self._data, self._strategy = builder, builder.data, builder.strategy
        with self._named():
            if not absolute(path).exists():
                fix = "Put it back, or name its new place" if builder.restoring else "Give the folder of a run"
                raise UserError(f"it does not exist. {fix}.")
            if absolute(path).is_file() and absolute(path).suffix != ".pt":
                raise UserError("it is no checkpoint, and an exported model cannot teach. Give the folder of its run.")
            self._trained = trained = open_trained(path, "best", [f"trust={builder.config.trust}"], Given())
            columns = self._matched_classes()
            self._columns = columns if with_outputs else []
            self._images = LikeTraining(self._data.train.images, needed_inputs(trained))
            with importing_from([trained.config.working_dir]):
                head = find_head(trained.model, trained.inputs.shape, len(trained.classes), torch.device("cpu"))
        self.file, self.head = trained.file, head if with_embeddings else None
        self.identity = self._digest()

    def leak_warnings(self) -> Iterator[str]:
        seen = seen_in(self._trained.checkpoint)
        for name, split in (("validation", self._data.val), ("test", self._data.test)):
            if split and (count := split.among(seen).sum()):
                yield (
                    f"The teacher was trained on {count:,} of the {len(split):,} {name} images, which may flatter the "
                    "scores. Give both runs the same data, dataset.val_fraction and dataset.split_seed. If they have "
                    "them, its data holds copies of those images: remove them with task=audit, and train it again."
                )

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
                table = torch.empty(shape)
                for ids, found in (part for share in strategy.gather([*self._asked(precision)]) for part in share):
                    table[np.searchsorted(rows, ids)] = found
                if not table.isfinite().all():
                    raise UserError("it gives NaN or infinity for some training images. Choose another.")
                if key and strategy.is_main:
                    write_table(key, table, dataset.get("cache_limit_gb", DEFAULT_LIMIT_GB) * GB)
        logits = trained.objective.calibrated(table[:, :outputs])[:, self._columns] if outputs else table[:, :0]
        return Lessons(rows, logits, directions_of(table[:, outputs:]))

    @torch.no_grad()
    def _asked(self, precision: Precision) -> Iterator[tuple[Indices, Tensor]]:
        """For each of this rank's batches, the ids, and a row of the outputs and the embedding for each."""
        trained, device, shard = self._trained, self._strategy.device, self._strategy.shard
        batches = LoaderConfig(batch_size=min(trained.config.loader.batch_size, MOST_AT_ONCE) * shard.ranks)
        config, split = trained.config.model_copy(update={"loader": batches}), self._data.train
        consumer, tap = Consumer(device, uses_channels_last(config, device), shard), Tap([device], training=False)
        with importing_from([config.working_dir]), ExitStack() as stack:
            split = replace(split, images=self._images)
            loader = stack.enter_context(
                closing(make_loader(config, split, len(trained.classes), consumer, training=False))
            )
            trained.model.to(device)
            if consumer.channels_last:
                trained.model.to(memory_format=torch.channels_last)
            trained.check(loader.shape, device)
            if self.head:
                stack.enter_context(self.head.layer.register_forward_pre_hook(tap))
            if device.type == "cpu" and precision == "bf16":
                stack.enter_context(plain_attention(trained.model))
            forward = with_views(Replica(trained.model, precision).eval(), config.tta)
            title = f"Showing the teacher {counted(len(split), 'training image')}"
            advance = stack.enter_context(progress_bar(title, len(loader)))
            for batch in loader.read(0):
                if len(batch.ids):
                    parts = [forward(batch.images), *([tap.take(device)] if self.head else [])]
                    yield batch.ids, torch.cat(parts if self._columns else parts[1:], 1).float().cpu()
                advance(1)

    def _matched_classes(self) -> list[int]:
        """The teacher's number for each of the student's classes."""
        if type(self._trained.objective.labelling) is not type(self._builder.objective.labelling):
            raise UserError("it has another objective. Train it with the objective of this run.")
        theirs, ours = {name: number for number, name in enumerate(self._trained.classes)}, self._data.classes
        odd = {"it lacks": sorted({*ours} - {*theirs}), "the data lacks": sorted({*theirs} - {*ours})}
        if told := [f"{who} {listed(names, 4)}" for who, names in odd.items() if names]:
            raise UserError(f"it has other classes: {', and '.join(told)}. Train it on the classes of this data.")
        return [theirs[name] for name in ours]

    def _digest(self) -> str:
        """Of all that decides what it says, and not of where it lies."""
        trained, config = self._trained, self._trained.config
        steps = [step.model_dump() for step in config.transform.eval.values() if step]
        facts = trained.classes, dict(trained.objective.fitted), trained.inputs.normalize, steps, config.tta
        digest = xxhash.xxh3_128(json.dumps(facts, sort_keys=True).encode())
        for each in trained.model.state_dict().values():
            if isinstance(each, Tensor):
                digest.update(each.to_dense().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    @contextmanager
    def _named(self) -> Iterator[None]:
        """Errors say that they are about the teacher, and the student's random numbers are left as they were."""
        try:
            with host_generators_restored():
                yield
        except UserError as error:
            raise UserError(
                f"distill.teacher={self._path}: {str(error).removeprefix(f'run={self._path}: ')}"
            ) from error
