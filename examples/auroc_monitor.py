"""Keep the weights with the best AUROC, and stop when it no longer rises: pip install torchmetrics

python examples/auroc_monitor.py train.epochs=2
"""

import sys

import trainer

AUROC = [
    "++metrics.auroc._target_=torchmetrics.classification.MulticlassAUROC",  # it is given num_classes
    "train.monitor=auroc",
    "train.patience=3",
]


def main(overrides):
    summary = trainer.fit(trainer.compose([*AUROC, *overrides]))
    print(f"The best validation AUROC was {summary['val']['auroc']:.4f}.")
    return summary


if __name__ == "__main__":
    main(sys.argv[1:])
