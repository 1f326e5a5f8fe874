"""The type and the range of every key. The files in conf/ give the values and say what they mean.

A default here is the one in conf/, for a user's option file that leaves the key out.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["fp32", "bf16", "fp16"]
Views = Literal["none", "flip", "flip_shift"]
CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]

_PRECISION_SPELLINGS = {
    "fp32": ("fp32", "32", "32-true", "float32"),
    "bf16": ("bf16", "bf16-mixed", "bfloat16"),
    "fp16": ("fp16", "16", "16-mixed", "fp16-mixed", "float16", "half"),
}


def _respell_precision(value: object) -> object:
    return next((name for name, others in _PRECISION_SPELLINGS.items() if str(value).lower() in others), value)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Component(Section):
    """A `_target_` to call. Every other key is an argument, and the target's signature is its schema."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def without(self, *keys: str) -> "Component":
        """For keys that are meant for trainer, and are no arguments of the target."""
        kept = {name: value for name, value in self.arguments.items() if name not in keys}
        return Component.model_validate({"_target_": self.target, **kept})


class ObjectiveConfig(Component):
    target: str = Field("trainer.objectives.classification.Classification", alias="_target_")


class DatasetConfig(Component):
    name: str = "dataset"
    val_fraction: Fraction = 0.1
    split_seed: NonNegativeInt = 0
    stable_split: bool = True
    fold: NonNegativeInt | None = None
    folds: Annotated[int, Field(ge=2)] = 5
    group_duplicates: bool = False
    corrections: str | None = None

    @property
    def unsplit(self) -> "DatasetConfig":
        """The data as it comes, with nothing held out."""
        return self.model_copy(update={"val_fraction": 0, "fold": None, "group_duplicates": False})


class GroupConfig(Section):
    """Without a `_target_`, the other keys replace arguments of the optimizer that the parameters had."""

    model_config = ConfigDict(extra="allow")

    select: str | Annotated[list[str], Field(min_length=1)]
    target: str | None = Field(None, alias="_target_")
    until: Annotated[float, Field(gt=0, le=1)] = 1

    def based_on(self, optimizer: Component) -> Component:
        base = {"_target_": self.target} if self.target else {"_target_": optimizer.target, **optimizer.arguments}
        return Component.model_validate(base | (self.model_extra or {}))


class OptimizerConfig(Component):
    groups: dict[str, GroupConfig | None] = {}
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None

    def keyed_groups(self) -> dict[str, GroupConfig]:
        return {f"optimizer.groups.{name}": group for name, group in self.groups.items() if group}


class NormalizeConfig(Section):
    mean: float | list[float] | Literal["auto", "model"]
    std: PositiveFloat | list[PositiveFloat] | Literal["auto", "model"]


class TransformConfig(Section):
    train: dict[str, Component | None] = {}
    eval: dict[str, Component | None] = {}
    normalize: NormalizeConfig | None = None
    size: Annotated[int, Field(gt=0, le=4096)] | Auto | None = None


class LoaderConfig(Section):
    path: Literal["auto", "batched", "stock"] = "auto"
    batch_size: PositiveInt = 128
    num_workers: NonNegativeInt | Auto = "auto"
    shuffle: bool = True
    drop_last: bool = False
    balanced: bool = False
    views: Annotated[int, Field(gt=0, le=1000)] | None = None
    pin_memory: bool = True
    prefetch_factor: PositiveInt | None = 2
    persistent_workers: bool = True
    start_method: Literal["fork", "spawn", "forkserver"] | None = None
    resident: bool | Auto = "auto"
    decode_on_device: bool = False


class StrategyConfig(Section):
    name: Literal["auto", "cpu", "single", "dp", "ddp"] = "auto"
    devices: PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)] | Auto = "auto"
    sync_batchnorm: bool = False
    find_unused_parameters: bool = False
    timeout_minutes: PositiveFloat = 30


class TrainConfig(Section):
    epochs: PositiveInt = 8
    max_steps: PositiveInt | None = None
    time_limit: PositiveFloat | None = None
    progressive_resize: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)] | None = None
    accumulate: PositiveInt = 1
    clip_norm: PositiveFloat | None = None
    clip_norm_type: Literal[1, 2] = 2
    precision: Annotated[Literal[Precision, "auto"], BeforeValidator(_respell_precision)] = "fp32"
    chosen_precision: Precision | None = None  # what `auto` gave; a run writes it into its stored config
    channels_last: bool | Auto = "auto"
    compile: bool | CompileMode = False
    threads: PositiveInt | Auto = "auto"
    deterministic: bool = False
    monitor: str = "accuracy"
    patience: PositiveInt | None = None
    ema_decay: Fraction | None = None
    checkpoint_every: PositiveInt | None = None
    log_every: PositiveInt = 50
    profile: bool = False
    init_from: str | None = None
    cache_features: bool = True
    head_penalty: PositiveFloat | Auto | None = None
    calibrate: bool = True


class DistillConfig(Component):
    target: str = Field("trainer.distillation.distill", alias="_target_")
    teacher: str | None = None


class PredictConfig(Section):
    top_k: PositiveInt = 1
    probabilities: bool = False
    embeddings: bool = False
    unsure_below: Annotated[float, Field(ge=0, le=1)] | None = None


class ExportConfig(Section):
    preprocess: bool = False
    int8: bool = False
    landmarks: bool = False


class AuditConfig(Section):
    backbone: str = "auto"
    size: Annotated[int, Field(gt=0, le=4096)] | Auto = "auto"
    weights_file: str | None = None
    test_labels: bool = False


class DoctorConfig(Section):
    budget_seconds: PositiveFloat = 60


class SweepConfig(Section):
    objective: Literal["monitor", "throughput"] = "monitor"


class RecordConfig(Section):
    """What a run notes in its stored config about how the other keys came by their values."""

    format: int
    is_marked: bool  # whether its code was marked as its user's own
    chosen: dict[str, Any] = {}  # the keys that it filled in for its data and its machine, with what they were before
    lasting: list[str] = []  # further keys of the dataset that stay when the same option is chosen again
    environment: dict[str, str] = {}  # a fingerprint of each variable that decides its result


class Config(Section):
    task: Literal["train", "resume", "evaluate", "predict", "export", "check", "audit", "doctor"] = "train"
    run: str | None = None
    input: str | None = None
    output: str | None = None
    overwrite: bool = False
    trust: bool = False
    weights: Literal["best", "last"] = "best"
    split: Literal["auto", "train", "val", "test"] = "auto"
    output_dir: str | None = None
    working_dir: str | None = None
    seed: NonNegativeInt = 0
    tta: Views = "none"
    dataset: DatasetConfig
    transform: TransformConfig = TransformConfig()
    loader: LoaderConfig = LoaderConfig()
    objective: ObjectiveConfig = ObjectiveConfig.model_validate({})
    model: Component
    loss: Component
    optimizer: OptimizerConfig
    scheduler: Component
    metrics: dict[str, Component | None] = {}
    callbacks: dict[str, Component | None] = {}
    logger: Component | None = None
    strategy: StrategyConfig = StrategyConfig()
    train: TrainConfig = TrainConfig()
    distill: DistillConfig = DistillConfig.model_validate({})
    predict: PredictConfig = PredictConfig()
    export: ExportConfig = ExportConfig()
    audit: AuditConfig = AuditConfig()
    doctor: DoctorConfig = DoctorConfig()
    sweep: SweepConfig = SweepConfig()
    record: RecordConfig | None = None
