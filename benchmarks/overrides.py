"""Each workload as the overrides that a user would type."""

from pathlib import Path

from benchmarks.workload import HIDDEN, LEARNING_RATE, MOMENTUM, Data, Workload

DATASETS = {"digits": "mnist", "cifar": "cifar10", "photos": "folder"}
TRANSFORMS = {"digits": "none", "cifar": "cifar", "photos": "imagenet"}
MODELS = {"lenet": ["model=lenet"], "mlp": ["model=mlp", f"model.hidden=[{HIDDEN}]"]}
TRAINING = [
    "optimizer=sgd",
    f"optimizer.lr={LEARNING_RATE}",
    f"optimizer.momentum={MOMENTUM}",
    "optimizer.nesterov=false",
    "optimizer.weight_decay=0",
    "scheduler=constant",
]


def for_data(data: Data, root: Path) -> list[str]:
    return [
        f"dataset={DATASETS[data]}",
        f"dataset.root={root}",
        "dataset.download=false",
        "dataset.val_fraction=0",
    ]


def for_workload(workload: Workload, workers: int | str) -> list[str]:
    return [
        *for_data(workload.data, workload.folder),
        "strategy=cpu" if workload.device == "cpu" else "strategy=single",
        f"transform={TRANSFORMS[workload.data]}",
        f"loader.batch_size={workload.batch_size}",
        f"loader.num_workers={workers}",
        *([*MODELS[workload.model], *TRAINING] if workload.model else []),
    ]
