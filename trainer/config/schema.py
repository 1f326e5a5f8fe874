"""The type and the range of every key. The files in conf/ give the values and say what they mean.

A default here is the one in conf/, for a user's option file that leaves the key out.
"""

from enum import Enum, auto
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

from trainer.errors import UserError

Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Precision = Literal["fp32", "bf16", "fp16"]
Views = Literal["none", "flip", "flip_shift"]
Task = Literal[
    "train", "resume", "evaluate", "predict", "export", "check", "audit", "label", "doctor", "compare", "init"
]
CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]

_PRECISION_SPELLINGS = {
    "fp32": ("fp32", "32", "32-true", "float32"),
    "bf16": ("bf16", "bf16-mixed", "bfloat16"),
    "fp16": ("fp16", "16", "16-mixed", "fp16-mixed", "float16", "half"),
}


def _respell_precision(value: object) -> object:
    return next((name for name, others in _PRECISION_SPELLINGS.items() if str(value).lower() in others), value)


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


class Role(Enum):
    """What a key is, besides its type. `keys_with` lists the keys of each role."""

    PATH = auto()  # taken as it is typed, and stored as an absolute path
    COMMAND = auto()  # says what one command is to do or may do, so no run keeps it
    OTHER_TASK = auto()  # plays no part in training, so a resumed run keeps the value that it had
    FREE = auto()  # says how a run is carried out or where its data lies, so a resume may change it
    LENGTH = auto()  # sets how long a run is
    HOLDOUT = auto()  # decides which rows are held out
    LASTING = auto()  # decides the pixels or the kind of split, and so stays when a run is given other data
    WORDS = auto()  # the user's own words for a run, which can be changed when it is over


PATH, COMMAND, OTHER_TASK, FREE, LENGTH, HOLDOUT, LASTING, WORDS = Role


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
        """Return the component without keys that are meant for trainer, and are no arguments of the target."""
        kept = {name: value for name, value in self.arguments.items() if name not in keys}
        return Component.model_validate({"_target_": self.target, **kept})


class ObjectiveConfig(Component):
    target: str = Field("trainer.objectives.classification.Classification", alias="_target_")


class ReadingRules(Section):
    """The keys that settle doubts about any source of data."""

    strict_reading: bool = True
    check_labels: bool = True
    similar_labels: Literal["refuse", "merge", "keep"] = "refuse"
    missing_labels: list[str | int | float] = []

    def doubt(self, message: str) -> None:
        """Stop at data that could be read in two ways. Without `strict_reading`, the caller goes on with its guess."""
        if self.strict_reading:
            raise UserError(message)


DEFAULT_RULES = ReadingRules()


UNGROUPED: dict[str, Any] = {"group_duplicates": False, "group_pattern": None, "overlap": "keep"}


class DatasetConfig(ReadingRules, Component):
    model_config = ConfigDict(extra="allow")

    name: str = "dataset"
    val_fraction: Annotated[Fraction, HOLDOUT] = 0.1
    split_seed: Annotated[NonNegativeInt, HOLDOUT] = 0
    stable_split: Annotated[bool, HOLDOUT, LASTING] = True
    fold: Annotated[NonNegativeInt | None, HOLDOUT] = None
    folds: Annotated[int, Field(ge=2), HOLDOUT] = 5
    group_duplicates: Annotated[bool | Auto, HOLDOUT] = "auto"
    group_pattern: Annotated[str | None, HOLDOUT] = "auto"
    group_column: str | int | None = "auto"
    overlap: Annotated[Literal["drop", "keep"], HOLDOUT] = "drop"
    fraction: Annotated[float, Field(gt=0, le=1), HOLDOUT] = 1
    corrections: Annotated[str | None, PATH, FREE] = None
    class_names: Annotated[str | list[Text] | dict[Text, Text] | None, LASTING] = None

    @property
    def is_benchmark(self) -> bool:
        return ".builtin." in self.target or self.name == "imagenet"

    @property
    def unsplit(self) -> "DatasetConfig":
        """The data as it comes, with nothing held out, grouped or left out."""
        return self.model_copy(update={"val_fraction": 0, "fold": None, "fraction": 1, **UNGROUPED})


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
    num_workers: Annotated[NonNegativeInt | Auto, FREE] = "auto"
    shuffle: bool = True
    drop_last: bool = False
    balanced: bool = False
    views: Annotated[int, Field(gt=0, le=1000)] | None = None
    pin_memory: Annotated[bool, FREE] = True
    prefetch_factor: Annotated[PositiveInt | None, FREE] = 2
    persistent_workers: Annotated[bool, FREE] = True
    start_method: Annotated[Literal["fork", "spawn", "forkserver"] | None, FREE] = None
    resident: Annotated[bool | Auto, FREE] = "auto"
    decode_on_device: bool = False


class StrategyConfig(Section):
    name: Literal["auto", "cpu", "single", "dp", "ddp"] = "auto"
    devices: PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)] | Auto = "auto"
    sync_batchnorm: bool = False
    find_unused_parameters: bool = False
    timeout_minutes: PositiveFloat = 30


class TrainConfig(Section):
    epochs: Annotated[PositiveInt, LENGTH, FREE] = 8
    max_steps: Annotated[PositiveInt | None, LENGTH, FREE] = None
    time_limit: Annotated[PositiveFloat | None, LENGTH, FREE] = None
    progressive_resize: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)] | None = None
    accumulate: PositiveInt = 1
    clip_norm: PositiveFloat | None = None
    clip_norm_type: Literal[1, 2] = 2
    precision: Annotated[Literal[Precision, "auto"], BeforeValidator(_respell_precision), FREE] = "fp32"
    chosen_precision: Precision | None = None  # what `auto` gave; a run writes it into its stored config
    split_batch: bool = False
    channels_last: bool | Auto = "auto"
    compile: Annotated[bool | CompileMode, FREE] = False
    threads: Annotated[PositiveInt | Auto, FREE] = "auto"
    deterministic: Annotated[bool, FREE] = False
    monitor: str = "accuracy"
    validate_every: PositiveInt = 1
    test: Annotated[bool, FREE] = True
    patience: PositiveInt | None = None
    ema_decay: Fraction | None = None
    checkpoint_every: Annotated[PositiveInt | None, FREE] = None
    log_every: Annotated[PositiveInt, FREE] = 50
    profile: Annotated[bool, FREE] = False
    init_from: Annotated[str | None, PATH] = None
    cache_features: bool = True
    fast_features: bool = False
    head_penalty: PositiveFloat | Auto | None = None
    calibrate: bool = True


class DistillConfig(Component):
    target: str = Field("trainer.distillation.distill", alias="_target_")
    teacher: Annotated[str | None, PATH] = None


class PredictConfig(Section):
    top_k: PositiveInt = 1
    probabilities: bool = False
    embeddings: bool = False
    unsure_below: Annotated[float, Field(ge=0, le=1)] | None = None
    unfamiliar: bool = False


class ExportConfig(Section):
    preprocess: bool = False
    int8: bool = False
    int8_tolerance: Annotated[float, Field(ge=0)] = 0.01
    landmarks: Annotated[bool, COMMAND] = False


class AuditConfig(Section):
    backbone: str = "auto"
    size: Annotated[int, Field(gt=0, le=4096)] | Auto = "auto"
    weights_file: Annotated[str | None, PATH] = None
    test_labels: bool = False


class LabelConfig(Section):
    file: Annotated[str | None, COMMAND, PATH] = None
    count: Annotated[int, Field(gt=0, le=1000)] = 30
    port: Annotated[int, Field(ge=0, le=65535)] = 0


class DoctorConfig(Section):
    budget_seconds: PositiveFloat = 60


class SweepConfig(Section):
    objective: Literal["monitor", "throughput"] = "monitor"


class RecordConfig(Section):
    """What a run notes in its stored config about how the other keys came by their values."""

    format: int
    is_marked: bool = True  # whether its code was marked as its user's own
    choices: dict[str, Any] = {}  # the option of each group
    with_model: list[str] = []  # the overrides that the model's option amounts to outside its own keys
    left_out: list[str] = []  # the experiment's keys that were meant for other options
    chosen: dict[str, Any] = {}  # the keys that it filled in for its data and its machine, with what they were before
    lasting: list[str] = []  # further keys of the dataset that stay when the same option is chosen again
    names_data: bool = False  # whether the command that reopens the run has chosen a dataset itself
    environment: dict[str, str] = {}  # a fingerprint of each variable that decides its result


class Config(Section):
    task: Annotated[Task, COMMAND, FREE] = "train"
    run: Annotated[str | None, COMMAND, PATH, FREE] = None
    against: Annotated[str | None, COMMAND, PATH, OTHER_TASK] = None
    input: Annotated[str | None, COMMAND, PATH, OTHER_TASK] = None
    output: Annotated[str | None, COMMAND, PATH, OTHER_TASK] = None
    overwrite: Annotated[bool, COMMAND, OTHER_TASK] = False
    trust: Annotated[bool, COMMAND, FREE] = False
    code: Annotated[Literal["stored", "current"], COMMAND, FREE] = "stored"
    weights: Annotated[Literal["best", "last"], OTHER_TASK] = "best"
    split: Annotated[Literal["auto", "train", "val", "test"], COMMAND, OTHER_TASK] = "auto"
    output_dir: Annotated[str | None, COMMAND, PATH] = None
    working_dir: Annotated[str | None, PATH, FREE] = None
    name: Annotated[Text | None, WORDS, FREE] = None
    tags: Annotated[list[Text], BeforeValidator(_as_list), WORDS, FREE] = []
    notes: Annotated[Text | None, WORDS, FREE] = None
    vars: Annotated[dict[str, Any], FREE] = {}
    trial: bool = False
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
    callbacks: Annotated[dict[str, Component | None], FREE] = {}
    logger: Annotated[Component | None, FREE] = None
    strategy: Annotated[StrategyConfig, FREE] = StrategyConfig()
    train: TrainConfig = TrainConfig()
    distill: DistillConfig = DistillConfig.model_validate({})
    predict: Annotated[PredictConfig, OTHER_TASK] = PredictConfig()
    export: Annotated[ExportConfig, OTHER_TASK] = ExportConfig()
    audit: Annotated[AuditConfig, OTHER_TASK] = AuditConfig()
    label: Annotated[LabelConfig, OTHER_TASK] = LabelConfig()
    doctor: Annotated[DoctorConfig, OTHER_TASK] = DoctorConfig()
    sweep: Annotated[SweepConfig, OTHER_TASK] = SweepConfig()
    record: RecordConfig | None = None


# Keys that the schema leaves open: arguments of the shipped targets, and Hydra's folders.
_ROLES_OF_ARGUMENTS = {
    **{f"dataset.{name}": (PATH, FREE) for name in ("root", "file", "val_file", "test_file", "labels_file")},
    **{f"dataset.{name}": (FREE,) for name in ("download", "timeout", "sources", "cache", "cache_limit_gb")},
    **{f"dataset.{name}": (LASTING,) for name in ("channels", "value_range", "colour_profiles", "decode_size")},
    **{f"hydra.{name}": (PATH,) for name in ("run.dir", "sweep.dir", "sweep.subdir")},
    "model.weights_file": (PATH, FREE),
}


def keys_with(role: Role) -> list[str]:
    """Return the dotted keys that have a role. A section's name stands for all of its keys."""
    keys = [key for key, roles in _ROLES_OF_ARGUMENTS.items() if role in roles]
    for name, field in Config.model_fields.items():
        inner = getattr(field.annotation, "model_fields", {})
        fields = {name: field} | {f"{name}.{key}": each for key, each in inner.items()}
        keys += [key for key, each in fields.items() if role in each.metadata]
    return keys


def has_role(key: str, *roles: Role) -> bool:
    """Tell whether a dotted key, or a section above it, has any of these roles."""
    return any(f"{key}.".startswith(f"{each}.") for role in roles for each in keys_with(role))
