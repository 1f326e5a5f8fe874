"""The loss on the labels, and in training also the distance from the teacher."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainer.datasets import Split
from trainer.distillation.embeddings import Tap
from trainer.distillation.lessons import Lessons
from trainer.engine.checkpoints import IMITATION, LABEL_LOSS
from trainer.errors import UserError
from trainer.features.last_layer import Call
from trainer.loading.finishing import Batch
from trainer.objectives.criterion import Criterion


class Imitation(nn.Module):
    """The student's distance from the teacher.

    It is a mean over samples that do not affect each other, so ranks and accumulation leave a step as it is.
    """

    def __init__(
        self, teacher: str, ask: Callable[[], Lessons], train: Split, output_weight: float, temperature: float
    ) -> None:
        """`teacher` is its identity. Once `ask` has been called, nothing here holds its weights."""
        super().__init__()
        self._teacher, self._labels = teacher, train.labels
        self._output_weight, self._temperature = output_weight, temperature
        self._lessons: Lessons | Callable[[], Lessons] = ask
        self._tap: Tap | None = None

    def follow(self, head: Call, teacher_width: int, weight: float, devices: Sequence[torch.device]) -> None:
        """Also learn to project what the student's `head` is given onto the teacher's embedding."""
        # From zero, so that no random gradient disturbs pretrained layers in the first steps.
        self.projection = nn.Parameter(torch.zeros(teacher_width, head.width))
        self.offset = nn.Parameter(torch.zeros(teacher_width))
        self._tap, self._embedding_weight = Tap(devices), weight
        weakref.finalize(self, head.layer.register_forward_pre_hook(self._tap).remove)

    def fetch_lessons(self) -> Lessons:
        if callable(self._lessons):
            self._lessons = self._lessons()
        return self._lessons

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        wanted, directions = self.fetch_lessons().about(batch.ids, logits.device)
        losses = logits.new_zeros(len(logits))
        if self._output_weight:
            ours, theirs = ((each / self._temperature).log_softmax(1) for each in (logits, wanted))
            divergence = nn.functional.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
            losses = losses + self._output_weight * self._temperature**2 * divergence
        if self._tap:
            if len(embeddings := self._tap.take(logits.device)) != len(logits):
                raise UserError(
                    "In training, the model's last layer does not see each image once. Set distill.embedding_weight=0."
                )
            projected = nn.functional.linear(embeddings, self.projection, self.offset) / len(self.offset) ** 0.5
            # Not squared, so that the gradient is bounded as cross-entropy's is, whatever the optimizer.
            losses = losses + self._embedding_weight * (projected - directions).norm(dim=1)
        if batch.labels.ndim > self._labels.ndim:  # a mixed image is taught as much as its label is its own
            own = torch.from_numpy(self._labels[batch.ids]).to(logits.device)
            losses = losses * batch.labels.gather(1, own[:, None])[:, 0]
        return losses.mean()

    def get_extra_state(self) -> str:
        return self._teacher

    def set_extra_state(self, state: str) -> None:
        if state != self._teacher:
            raise UserError(
                "distill.teacher has changed since this run began: its weights, calibration or transform differ. "
                "Restore it, or start a new run."
            )
        self.fetch_lessons()


class _Both(nn.ModuleDict):
    def named_parameters(self, prefix: str = "", *args: Any, **options: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """Yield the label loss's parameters by the names that `optimizer.groups` know without a teacher."""
        yield from self[LABEL_LOSS].named_parameters(prefix, *args, **options)
        yield from self[IMITATION].named_parameters(f"{prefix}.{IMITATION}".lstrip("."), *args, **options)


class Distilling(Criterion):
    def __init__(self, on_labels: Criterion, imitation: Imitation) -> None:
        super().__init__(on_labels.bare, on_labels.name, on_labels.objective)
        self.module, self._imitation = _Both({LABEL_LOSS: self.module, IMITATION: imitation}), imitation

    def __call__(self, logits: Tensor, batch: Batch, output: Any) -> Tensor:
        loss = super().__call__(logits, batch, output)
        return loss + self._imitation(logits, batch) if self._imitation.training else loss
