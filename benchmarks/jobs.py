"""The jobs, who runs each, the settings that they may choose from, and the ratios to report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from benchmarks.workload import SHARD_IMAGES, Data, Model
from trainer.host import usable_cores

Choices = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Contender:
    """`start` names a function in `contenders/`. It takes the workload and one value of each choice."""

    name: str
    start: str
    choices: Choices = field(default_factory=dict)
    role: Literal["ours", "peer", "limit"] = "peer"
    package: str = "torch"
    environment: Literal["torch", "tf"] | None = None
    note: str = ""
    # The name of the contender whose cache this one finds filled, which saves decoding the same photos again.
    shares_cache_of: str | None = None
    size: int = 1
    variables: Mapping[str, str] = field(default_factory=dict)  # of its process's environment
    from_baseline: bool = False  # it imports the older checkout that --baseline names, and is left out without one


@dataclass(frozen=True)
class Target:
    """The least that the speed of `contender` should be, as a multiple of the fastest of those it is set `against`."""

    contender: str
    against: tuple[str, ...]
    ratio: float | None = None


@dataclass(frozen=True)
class Job:
    name: str
    description: str
    data: Data
    images: int
    batch_size: int
    contenders: tuple[Contender, ...]
    targets: tuple[Target, ...]
    model: Model | None = None
    window_seconds: float = 0.75
    reports_memory: bool = False
    device: str = "cpu"
    busy: bool = False  # another process spins on one core throughout
    baseline: str | None = None


S3_DELAY_SECONDS = 0.05
CORES = usable_cores()
# The likeliest winner comes first: the other choices are tried beside it, and it is the one that starts cold.
WORKERS = list(dict.fromkeys([CORES, 0, 1, 2, 4]))
THREADS = list(dict.fromkeys([CORES, 1]))
LIMITS = ("limit", "limit-1")[: len(THREADS)]
STOCK: Choices = {"workers": WORKERS, "transforms": ["v1", "v2"]}
LENET_CHOICES: Choices = {"threads": THREADS[::-1], **STOCK, "channels_last": [True, False]}
MLP_CHOICES = {"workers": sorted(WORKERS), "threads": THREADS}
KERAS: Choices = {"steps_per_execution": [32, 1], "jit_compile": [False, True]}


def ours(start: str, *workers: int, name: str = "ours", **fixed: Any) -> list[Contender]:
    """The default, then each of these worker counts."""
    return [
        Contender(
            name if count == "auto" else f"{name}-{count}",
            f"ours.{start}",
            {key: [value] for key, value in {"workers": count, **fixed}.items()},
            role="ours",
            package="trainer",
            shares_cache_of=None if count == "auto" else name,
        )
        for count in ["auto", *workers]
    ]


def released(name: str = "released", start: str = "load", **fixed: Any) -> Contender:
    """It runs in the peers' environment, which has room for the dependencies that we have dropped since."""
    choices: Choices = {key: [value] for key, value in {"workers": "auto", **fixed}.items()}
    return replace(peer(name, f"ours.{start}", choices, "the --baseline checkout", "trainer"), from_baseline=True)


def limits(start: str, note: str) -> list[Contender]:
    """Every thread count runs in every round. One unlucky calibration would lower the limit, and flatter us."""
    return [
        Contender(name, f"limits.{start}", {"threads": [threads]}, role="limit", note=note)
        for name, threads in zip(LIMITS, THREADS, strict=True)
    ]


def peer(name: str, start: str, choices: Choices, note: str, package: str | None = None) -> Contender:
    return Contender(name, start, choices, package=package or name, environment="torch", note=note)


def tf_data(start: str, choices: Choices, name: str = "tf.data", note: str = "") -> Contender:
    return Contender(name, f"tf_data.{start}", choices, package="tensorflow", environment="tf", note=note)


def ffcv(note: str = "", normalize: Sequence[str] = ("ffcv", "torch")) -> Contender:
    choices: Choices = {"normalize": normalize, "workers": THREADS}
    return Contender("ffcv", "ffcv_loader.load", choices, package="ffcv", environment="torch", note=note)


def training(torch_choices: Choices, keras_choices: Choices, replay_note: str) -> list[Contender]:
    return [
        Contender("stock", "pytorch.train", torch_choices),
        Contender("lightning", "lightning_fit.train", torch_choices, package="lightning", environment="torch"),
        Contender("keras", "keras_fit.train", keras_choices, package="keras", environment="tf"),
        *limits("replay", replay_note),
    ]


def fixed(name: str, threads: int, policy: str) -> Contender:
    """Us, with a thread count and a way of waiting that never change."""
    choices, variables = {"threads": [threads]}, {"OMP_WAIT_POLICY": policy}
    return Contender(name, "ours.train", choices, "ours", "trainer", shares_cache_of="ours", variables=variables)


def four_workers(name: str = "ours", others: Sequence[int] = ()) -> Target:
    return Target(f"{name}-4", (name, *(f"{name}-{count}" for count in [*others, 4])), 0.9)


COPY = limits("copy", "one sequential uint8-to-float copy")
PHOTO_PEERS = (
    tf_data(
        "load_photos",
        {"shrink": [True, False], "fancy_upscaling": [False, True]},
        note="less work: no antialiasing; decodes only the crop",
    ),
    peer(
        "dali",
        "dali.load",
        {"layout": ["CHW", "HWC"], "fast_idct": [True, False], "threads": [CORES, 2 * CORES]},
        "on the CPU; decodes only the crop",
        package="nvidia.dali",
    ),
    peer(
        "spdl",
        "spdl_pipeline.load",
        {"shrink": [True, False], "threads": [CORES, 2 * CORES]},
        "decodes, crops and resizes with FFmpeg",
    ),
    peer(
        "turboloader",
        "turbo_loader.load",
        {"recycle": [True, False], "prefetch": [4, 0]},
        "less work: scales the whole photo to about 224 pixels before it crops, so crops are blurred; reads one tar",
    ),
)
DECODING = Contender(
    "limit", "limits.Decoding", {"threads": [CORES]}, role="limit", note="whole images, fast DCT, and nothing else"
)

READ = Job(
    "read",
    "28×28 images, shuffled, as floats",
    data="digits",
    images=60_000,
    batch_size=30_000,
    contenders=(
        *ours("load", 4),
        released(),
        Contender("stock", "pytorch.load", STOCK),
        Contender("pil-free", "pytorch.load_without_pil", {"workers": WORKERS}, note="less work: uint8 out"),
        tf_data("load_floats", {"prefetch": [True, False]}, note="less work: no shuffle, already floats"),
        tf_data("load", {"pipeline": ["gather"]}, "tf.data-gather", "hand-written gather of whole batches"),
        ffcv(normalize=["torch"]),  # FFCV's own normalization takes only RGB.
        *COPY,
    ),
    targets=(
        Target("ours", ("stock",), 100),
        Target("ours", ("released",)),
        Target("ours", ("tf.data",), 5),
        Target("ours", LIMITS),
        four_workers(),
    ),
)
AUGMENT = Job(
    "augment",
    "32×32 colour images, pad 4 and crop, flip, normalize",
    data="cifar",
    images=50_000,
    batch_size=256,
    contenders=(
        *ours("load", 0, 1, 2, 4),
        released(),
        Contender("stock", "pytorch.load", STOCK),
        Contender("pil-free", "pytorch.load_without_pil", {"workers": WORKERS}),
        tf_data("load", {"pipeline": ["gather", "batch-then-map", "map-then-batch"]}),
        ffcv(),
        *COPY,
    ),
    targets=(
        Target("ours", ("stock",), 100),
        Target("ours", ("released",)),
        Target("ours", ("ffcv",), 8),
        Target("ours", LIMITS),
        four_workers(others=[0, 1, 2]),
    ),
)
PHOTOS = Job(
    "photos",
    "JPEG files, RandomResizedCrop(224), flip, normalize",
    data="photos",
    images=1_000,
    batch_size=64,
    contenders=(
        *ours("load", 4, cache=False),
        *ours("load", name="ours-plain", cache=False, colour_profiles=False),  # which no peer applies
        *ours("load", 4, name="ours-cached", cache=True),
        released(cache=False),
        released("released-cached", cache=True),
        Contender("stock", "pytorch.load", STOCK),
        Contender("pil-free", "pytorch.load_without_pil", {"workers": WORKERS}),
        *PHOTO_PEERS,
        ffcv("reads its own file of decoded photos, so compare with ours-cached"),
        DECODING,
    ),
    targets=(
        Target("ours", ("stock",), 1.25),
        Target("ours-cached", ("stock",), 3.5),
        Target("ours", ("released",), 1.35),
        Target("ours", ("tf.data",), 1),
        *(Target(name, ("dali",), 1.6) for name in ["ours", "ours-plain"]),
        *(Target("ours", (name,), 1) for name in ["pil-free", "spdl", "turboloader"]),
        Target("ours", ("limit",)),
        Target("ours-cached", ("released-cached",)),
        four_workers(),
        four_workers("ours-cached"),
    ),
)
CAMERA = Job(
    "camera",
    "the photos job on 12-megapixel files",
    data="camera",
    images=96,
    batch_size=16,
    contenders=(
        *ours("load", cache=False),
        *ours("load", name="ours-cached", cache=True),
        released(cache=False),
        released("released-cached", cache=True),
        # Each trial takes a whole epoch, and fewer workers than cores only make that longer.
        Contender("stock", "pytorch.load", {**STOCK, "workers": [CORES]}),
        *PHOTO_PEERS,
        DECODING,
    ),
    targets=(
        Target("ours", ("released",), 1.15),
        Target("ours-cached", ("stock",), 15),
        Target("ours-cached", ("released-cached",)),
        *(Target("ours", (each.name,)) for each in (*PHOTO_PEERS, DECODING)),
    ),
)
STREAMERS: Choices = {"workers": [CORES, 2 * CORES]}  # a spare worker decodes while another waits for the server
(FROM_S3,) = ours("load_shards", source="s3")
SHARDS = Job(
    "shards",
    f"the photos job on WebDataset tars, from S3 on loopback with {S3_DELAY_SECONDS * 1000:g} ms added to each request",
    data="shards",
    images=8 * SHARD_IMAGES,
    batch_size=64,
    window_seconds=7,
    contenders=(
        FROM_S3,
        *ours("load_shards", name="ours-local", source="folder"),
        released(start="load_shards", source="s3"),
        peer("webdataset", "webdataset_loader.load", STREAMERS, "less work: draws shards with replacement"),
        replace(
            peer("litdata", "litdata_loader.load", STREAMERS, "reads its own format, converted beforehand"),
            variables={
                "LITDATA_DISABLE_VERSION_CHECK": "1",
                # Or it would mistake the time for which it is frozen for a stalled download.
                "MAX_WAIT_TIME": "600",
                "FORCE_DOWNLOAD_TIME": "600",
            },
        ),
    ),
    targets=(
        Target("ours", ("ours-local",), 0.9),
        Target("ours", ("webdataset",), 1),
        Target("ours", ("litdata",), 1),
        Target("ours", ("released",)),
    ),
)
SHARDS_SCALE = replace(
    SHARDS,
    name="shards-scale",
    description="the shards job, and the same with ten times the shards",
    reports_memory=True,
    contenders=(FROM_S3, replace(FROM_S3, name="ours-10x", size=10)),
    targets=(Target("ours-10x", ("ours",), 1 / 1.2),),
)
LENET = Job(
    "lenet",
    "train LeNet on the augment job",
    data="cifar",
    images=50_000,
    batch_size=256,
    model="lenet",
    window_seconds=1.5,
    contenders=(*ours("train", 4), *training(LENET_CHOICES, KERAS, "one batch replayed, channels_last, fused SGD")),
    targets=(
        Target("ours", LIMITS, 0.9),
        Target("ours", ("keras",), 1),
        Target("ours", ("lightning",), 3),
        four_workers(),
    ),
)
MLP = Job(
    "mlp",
    "train a 784-256-10 MLP on 28×28 arrays",
    data="digits",
    images=60_000,
    batch_size=128,
    model="mlp",
    window_seconds=1.5,
    contenders=(
        *ours("train", 4),
        *training(MLP_CHOICES, {**KERAS, "source": ["tf.data", "arrays"]}, "one batch replayed, fused SGD"),
    ),
    targets=(Target("ours", LIMITS, 0.9), Target("ours", ("keras",), 1), four_workers()),
)
SCALE = Job(
    "scale",
    "the augment job, and the same with ten times the images",
    data="cifar",
    images=50_000,
    batch_size=256,
    window_seconds=2,
    reports_memory=True,
    contenders=(
        *ours("load"),
        Contender("ours-10x", "ours.load", {"workers": ["auto"]}, role="ours", package="trainer", size=10),
    ),
    targets=(Target("ours-10x", ("ours",), 1 / 1.2),),
)
WAITING = (fixed("spinning", CORES, "ACTIVE"), fixed("sleeping", CORES, "PASSIVE"))
FEWER_THREADS = [fixed(f"threads-{count}", count, "ACTIVE") for count in sorted({1, CORES // 2, CORES - 1} - {0})]
IDLE = Job(
    "idle",
    "train the default model of dataset=cifar10",
    data="cifar",
    images=50_000,
    batch_size=256,
    model="mirrornet",
    window_seconds=2,
    contenders=(*ours("train"), *WAITING),
    targets=(Target("ours", ("spinning",), 0.95),),
)
BUSY = replace(
    IDLE,
    name="busy",
    description="the idle job beside a process that keeps one core busy",
    busy=True,
    contenders=(*IDLE.contenders, *FEWER_THREADS),
    targets=(Target("ours", ("ours", *(each.name for each in (*WAITING, *FEWER_THREADS))), 0.9),),
)

JOBS = {job.name: job for job in (READ, AUGMENT, PHOTOS, CAMERA, SHARDS, LENET, MLP, IDLE, BUSY, SCALE, SHARDS_SCALE)}
