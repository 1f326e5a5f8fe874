"""Each workload as the overrides that a user would type."""

from pathlib import Path

from benchmarks.workload import HIDDEN, LEARNING_RATE, MOMENTUM, Data, Workload

DATASETS = {"digits": "mnist", "cifar": "cifar10", "photos": "folder", "camera": "folder", "shards": "shards"}
TRANSFORMS = {"digits": "none", "cifar": "cifar", "photos": "imagenet"}
AS_THE_PEERS = [
    "train.precision=fp32",
    "optimizer=sgd",
    f"optimizer.lr={LEARNING_RATE}",
    f"optimizer.momentum={MOMENTUM}",
    "optimizer.nesterov=false",
    "optimizer.weight_decay=0",
    "scheduler=constant",
]
MODELS = {
    "lenet": ["model=lenet", *AS_THE_PEERS],
    "mlp": ["model=mlp", f"model.hidden=[{HIDDEN}]", *AS_THE_PEERS],
    "mirrornet": ["train.progressive_resize=null"],  # so that every step is the same work
}


def for_data(data: Data, root: Path | str) -> list[str]:
    return [
        f"dataset={DATASETS[data]}",
        f"dataset.root={root}",
        "dataset.download=false",
        "dataset.val_fraction=0",
    ]


def for_workload(workload: Workload, workers: int | str, root: str | None = None) -> list[str]:
    return [
        *for_data(workload.data, root or workload.folder),
        "strategy=cpu" if workload.device == "cpu" else "strategy=single",
        f"transform={TRANSFORMS[workload.recipe]}",
        f"loader.batch_size={workload.batch_size}",
        f"loader.num_workers={workers}",
        *(MODELS[workload.model] if workload.model else []),
    ]
