"""An audit, from the config to its findings."""

from dataclasses import dataclass, replace

import numpy as np

from trainer.audit.catalogue import Catalogue
from trainer.audit.features import features_of
from trainer.audit.labels import judge_for
from trainer.audit.mistakes import Review, review
from trainer.audit.suspects import Suspects, find_suspects, open_and_settled
from trainer.config import Config
from trainer.datasets import Data, load_data
from trainer.datasets.corrections import Correction, read_corrections
from trainer.inference.data import choose_split, configured_data, leave_out_seen
from trainer.inference.new_images import LikeTraining
from trainer.inference.opening import Trained, open_for_task
from trainer.inference.preprocessing import needed_inputs
from trainer.inference.scoring import calibrate_for_tta, evaluate_split, for_model
from trainer.objectives import Objective
from trainer.training.suitability import checked_objective
from trainer.training.torch_settings import torch_settings


@dataclass(frozen=True)
class Subject:
    """What is audited."""

    config: Config
    objective: Objective
    data: Data
    trained: Trained | None = None
    is_own: bool = False  # whether the data is the run's

    @classmethod
    def of(cls, config: Config) -> "Subject":
        if config.run:
            trained = open_for_task(config)
            calibrate_for_tta(trained)
            data, is_own = configured_data(trained)
            return cls(config, trained.objective, data, trained, is_own)
        objective = checked_objective(config)
        return cls(config, objective, load_data(config.dataset.unsplit, None, objective.labelling))


@dataclass(frozen=True)
class Audit:
    subject: Subject
    catalogue: Catalogue
    suspects: Suspects
    settled: Suspects  # those that the user has ruled on before
    review: Review | None
    earlier: list[Correction]  # those that the data came with
    features: str  # where they came from
    warnings: list[str]


def examine(subject: Subject) -> Audit:
    config, data, trained = subject.config, subject.data, subject.trained
    catalogue = Catalogue(data, subject.objective.labelling, test_labels=config.audit.test_labels)
    splits, scored, reviewed = list(data.splits.values()), None, None
    warnings = list(data.warnings)
    if trained and not subject.is_own:
        splits = [replace(each, images=LikeTraining(each.images, needed_inputs(trained))) for each in splits]
    if trained and config.split == "auto" and data.train and data.test and not data.val:
        warnings.append("No mistakes are shown, as only the test split is held out. To see them, add split=test.")
    elif trained:  # whoever acts on the test split's mistakes tunes on it
        name, split = choose_split(data, "val" if config.split == "auto" and data.val else config.split, is_own=True)
        unseen = leave_out_seen(
            trained, data, split, config.split, f"the {len(split):,} {name} images", is_own=subject.is_own
        )
        warnings += unseen.notes
        scored = for_model(unseen.split, data.classes, trained)
    features = features_of(config, data, trained, splits)
    if trained and scored:
        numbers = catalogue.numbers(name, np.sort(scored.rows))
        known = (features.model_split, features.values[numbers]) if features.model_split else None
        evaluation, _ = evaluate_split(trained, scored, f"Evaluating the {name} split", known)
        reviewed = review(trained, name, scored, evaluation, numbers)
    judge = judge_for(subject.objective)
    with torch_settings(config.train):
        suspects = find_suspects(catalogue, features.values, judge, test_labels=config.audit.test_labels)
    earlier = list(read_corrections(config.dataset.corrections).values()) if config.dataset.corrections else []
    source = f"{features.source}: {features.computed:,} computed, {len(catalogue) - features.computed:,} from the cache"
    suspects, settled = open_and_settled(suspects, catalogue, earlier)
    return Audit(subject, catalogue, suspects, settled, reviewed, earlier, source, warnings)
