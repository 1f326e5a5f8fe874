"""Fine-tuning as in fastai's vision tutorial. Its last line is the test accuracy.

python -m benchmarks.contenders.fastai_photos ROOT MODEL EPOCHS
"""

import sys
from pathlib import Path

from fastai.vision import all as fastai

from benchmarks.contenders.photo_peers import WORKERS, speed_up, splits, start

BATCH_SIZE = 64
LEARNING_RATE = 3e-3


def main(root: Path, name: str, epochs: int) -> None:
    start()
    data = splits(root)
    val, train, test = ([Path(path) for path, _ in photos] for photos in (data.val, data.train, data.test))
    block = fastai.DataBlock(
        blocks=(fastai.ImageBlock, fastai.CategoryBlock(vocab=data.classes)),
        get_y=fastai.parent_label,
        splitter=fastai.IndexSplitter(range(len(val))),
        item_tfms=fastai.Resize(224),
    )
    # A short batch is dropped, so a set under one batch would not train at all.
    loaders = block.dataloaders(val + train, bs=min(BATCH_SIZE, len(train)), num_workers=WORKERS)
    learner = fastai.vision_learner(loaders, name, metrics=fastai.accuracy)
    speed_up(learner.model)
    with learner.no_bar():
        learner.fine_tune(epochs, LEARNING_RATE)
        _, accuracy = learner.validate(dl=loaders.test_dl(test, with_labels=True))
    print(accuracy)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
