"""distill.teacher: the model learns from an earlier run's, as well as from the labels."""

from typing import Annotated

from pydantic import Field
from torch import nn

from trainer.config import checked
from trainer.distillation.embeddings import find_last_layer
from trainer.distillation.loss import Distilling, Imitation
from trainer.distillation.teacher import Teacher
from trainer.errors import UserError
from trainer.objectives.classification import Classification
from trainer.objectives.criterion import Criterion
from trainer.reporting.log import log
from trainer.training.build_learner import LearnerBuilder

Weight = Annotated[float, Field(ge=0, le=1e6)]


@checked
def distill(
    criterion: Criterion,
    student: nn.Module,
    builder: LearnerBuilder,
    embedding_weight: Weight = 8.0,
    output_weight: Weight = 0.5,
    temperature: Annotated[float, Field(ge=0.01, le=100)] = 4.0,
) -> Criterion:
    """Return `criterion` with the distance from the teacher added to it."""
    data, loader, strategy = builder.data, builder.loaders.train, builder.strategy
    if not isinstance(builder.objective, Classification):
        output_weight = 0.0  # only class probabilities mean the same in any two runs
        if loader.order.with_partner:
            raise UserError(
                "distill.teacher takes MixUp and CutMix only with objective=classification, whose labels tell how "
                "much of an image is its own. Leave them out."
            )
    opened = Teacher(builder, with_outputs=bool(output_weight), with_embeddings=bool(embedding_weight))
    head = find_last_layer(student, loader.shape, len(data.classes), strategy.device) if embedding_weight else None
    if embedding_weight and not (head and opened.head):
        whose = "teacher" if head else "model"
        head = None
        loader.warnings.append(
            f"The {whose} ends in no Linear or Conv2d layer with an output for each class, so it has no embedding, "
            "and distill.embedding_weight has no effect."
        )
    taught = [name for name, used in (("embeddings", head), ("probabilities", output_weight)) if used]
    if not taught:
        raise UserError(
            "distill.teacher has nothing to teach. Embeddings need distill.embedding_weight above 0 and two models "
            "that end in a Linear or Conv2d layer. Probabilities need distill.output_weight above 0 and "
            "objective=classification."
        )
    log.info(f"Learning the {' and '.join(taught)} of {opened.file}")

    imitation = Imitation(opened.identity, opened.lessons, data.train, output_weight, temperature)
    if head and opened.head:
        imitation.follow(head, opened.head.width, embedding_weight, strategy.own_devices)
    if not builder.restoring:  # a resume first makes sure that this is the teacher that it had
        imitation.fetch_lessons()
    return Distilling(criterion, imitation)
