"""What to train. Every key describes itself; the config reference is generated from this file."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from textmill.config.yaml_text import SpelledFloat


def _as_text(value: Any) -> Any:
    """Return the text that YAML read as a number or a boolean, such as the label `1` or `true`."""
    if isinstance(value, SpelledFloat):
        return value.spelling
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
Column = str | Annotated[int, Field(ge=0, strict=True)]
Source = Annotated[str, Field(min_length=1)]
Whole = Annotated[int, BeforeValidator(_refuse_boolean)]
Number = Annotated[float, BeforeValidator(_refuse_boolean), Field(allow_inf_nan=False)]
Count = Annotated[Whole, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
NotNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Switch = Annotated[bool, Field(strict=True)]
Auto = Literal["auto"]
AUTO: Final = "auto"

# MLflow refuses some of these in a model's name, and `name@alias` and `name/3` need the rest.
UNFIT_FOR_NAME = re.compile(r"[/\\:@%'\"`\x00-\x1f]|^[.\s]|\s$")


class Section(BaseModel):
    """A group of keys. It is immutable, refuses unknown keys, and takes each key's description from its docstring."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Data(Section):
    """The `data` section: where the rows are, and how to read and split them."""

    path_keys: ClassVar[tuple[str, ...]] = ("train", "validation", "test")
    """The keys that name a file."""
    column_keys: ClassVar[tuple[str, ...]] = ("text", "group")
    """The keys that name a column, which helps the reader to find the header."""
    has_empty_answers: ClassVar[bool] = False
    """Whether a labelling form that was sent in empty is an answer."""

    train: Source
    """File, folder, glob, `s3://` object or prefix, or `hf://owner/dataset`."""
    validation: Source | None = None
    """Rows that choose the checkpoint. Default: the source's own split, else a tenth of train."""
    test: Source | None = None
    """Rows that judge the model. Default: the source's own split, else a tenth of train."""
    text: Column | None = None
    """The text column, by name or number from 0. Guessed when there is one clear answer."""
    max_train_rows: Count | None = None
    """Train on a stable sample of this size that keeps class shares."""
    max_eval_rows: Count | None = None
    """The same for validation and for test."""
    group: Column | None = None
    """A column, such as a customer or thread, whose rows stay in one split and are resampled together."""
    slices: list[Column] = []
    """Columns whose values get test scores of their own."""
    min_new_rows: Count | None = None
    """If only the data has changed, wait until this many rows were added, or as many removed."""
    max_dropped: Share = 0.1
    """Stop when more than this share of a source's rows has no text or no target."""
    format: str | None = None
    """The file format. Like the next six keys, it overrides a guess: see [files](files.md)."""
    encoding: Text | None = None
    """The text encoding, such as `utf-8` or `cp1252`."""
    delimiter: str | None = None
    """The character between cells."""
    quoting: bool | None = None
    """`true`: quotes enclose cells, as in CSV. `false`: quotes are ordinary characters."""
    header: bool | None = None
    """Whether the first row names the columns."""
    skip_rows: Annotated[Whole, Field(ge=0)] | None = None
    """Title rows above the header."""
    sheet: Column | None = None
    """The sheet of a workbook, by name or number from 0."""

    def splits_labels(self) -> bool:
        """Return whether labels that a labelling tool has joined in one cell are to be taken apart."""
        return False

    def renames(self) -> Mapping[str, str]:
        """Return data.label_map, which is empty in a task without labels."""
        return {}


class Lora(Section):
    """The shape of LoRA's adapters."""

    rank: Annotated[Count, Field(le=1024)] = 16
    """The width of each adapter."""
    alpha: Positive = 32
    """An adapter's output is multiplied by `alpha` ÷ `rank`. While it is fixed, one learning rate suits all ranks."""
    dropout: Annotated[Share, Field(lt=1)] = 0.0
    """Of each adapter's input."""


class Model(Section):
    """The `model` section: the model that training starts from."""

    multilingual: ClassVar[str] = "FacebookAI/xlm-roberta-base"
    """The model to suggest for a text whose language the tokenizer doesn't fit."""
    default_length: ClassVar[int] = 256
    """What `max_length` is unless the config sets it, or the model takes less."""

    name: Annotated[str, Field(min_length=1)] = "distilbert/distilbert-base-uncased"
    """The model to start from: a Hub id, a folder, `s3://` or an MLflow `models:/` URI."""
    revision: Text | None = None
    """A Hub branch, tag or commit. Default: the main branch, pinned when the run starts."""
    max_length: Annotated[Whole, Field(ge=4)] | None = None
    """Tokens per row; longer rows are cut. Default: 256, or the model's limit if that is lower."""
    freeze_backbone: Switch | NotNegative = False
    """`true` trains only the new head. A number unfreezes the backbone after that many epochs."""
    lora: Switch | Lora = False
    """Train [LoRA adapters](lora.md) in place of the pretrained weights: `true`, or their shape, as in `{rank: 8}`."""
    trust_remote_code: Switch = False
    """Run the Python files that come with the model, in every step and wherever the registered model is loaded."""

    @property
    def adapters(self) -> Lora | None:
        """The shape of the adapters, or None without LoRA."""
        if isinstance(self.lora, Lora):
            return self.lora
        return Lora() if self.lora else None

    @model_validator(mode="after")
    def _adapts_a_pretrained_model(self) -> Self:
        if self.lora and self.freeze_backbone:
            raise ValueError("has both lora and freeze_backbone. LoRA freezes the backbone itself, so keep one.")
        if self.lora and self.scratch_length():
            raise ValueError("has lora, which adapts a pretrained model. Name one in model.name, or leave lora out.")
        return self

    def scratch_length(self) -> int | None:
        """Return the context length of a model that is trained from scratch, or None if it starts from `name`."""
        return None


class Train(Section):
    """The `train` section: the optimizer, its schedule, and when to evaluate and stop."""

    fixed_defaults: ClassVar[dict[str, Any]] = {"epochs": 3.0, "learning_rate": 5e-5, "patience": None}
    """What the first release took for the keys that are now `auto`."""
    # What `epochs: auto` goes by: small data is repeated until the model has seen `rows_to_see`, and large data gets
    # fewer than the usual epochs, so that the model sees about `enough_rows`.
    rows_to_see: ClassVar[int] = 10_000
    most_epochs: ClassVar[int] = 20
    usual_epochs: ClassVar[int] = 3
    enough_rows: ClassVar[int] = 600_000

    epochs: Auto | Positive = AUTO
    """Passes over the training rows. [`auto`](training.md) gives small data more, and large data fewer."""
    max_steps: Count | None = None
    """Train exactly this many optimizer steps, whatever `epochs` says."""
    batch_size: Count = 32
    """Rows per optimizer step, whatever the number of devices."""
    micro_batch_size: Count | None = None
    """Rows per forward pass on one device. It saves memory and leaves the gradient as it is."""
    gradient_checkpointing: Switch = False
    """Compute each layer again in the backward pass. A large model then needs far less memory, and more time."""
    learning_rate: Auto | Positive = AUTO
    """The peak learning rate of AdamW. `auto` chooses it by the model's size."""
    head_learning_rate: Auto | Positive = AUTO
    """The same for the layer that gives the labels, and for other new weights. `auto` is 50 times an `auto`
    `learning_rate` in a task with labels, and otherwise equals `learning_rate`."""
    layer_decay: Auto | Annotated[Share, Field(gt=0)] = AUTO
    """Each layer below the last learns at this share of the rate above it. `auto` gives the embeddings a quarter of an
    `auto` `learning_rate` in a task with labels, and is otherwise 1."""
    warmup: NotNegative = 0.1
    """The linear warm-up: a share of all steps if under 1, else a number of steps."""
    decay: Literal["linear", "cosine"] = "linear"
    """How the learning rate falls after the warm-up."""
    floor: Share = 0.0
    """Where the decay ends, as a share of `learning_rate`."""
    weight_decay: NotNegative = 0.01
    """AdamW's weight decay. Biases and normalisation weights have none."""
    betas: tuple[Annotated[Share, Field(lt=1)], Annotated[Share, Field(lt=1)]] = (0.9, 0.999)
    """AdamW's decay rates."""
    max_grad_norm: NotNegative = 1.0
    """Clip the gradient to this norm; 0 turns clipping off."""
    eval_steps: Count | None = None
    """Evaluate and checkpoint every so many steps. Always at the end. Default: each epoch, but at most seven times
    if `epochs` and `patience` are `auto`."""
    checkpoint_minutes: Positive = 10
    """Also save a checkpoint to resume from when the last one is this old. It has no effect on the model."""
    patience: Auto | Count | None = AUTO
    """Stop early after this many evaluations without a better `select.metric`; `null` never does. `auto` is 3 if
    textmill chooses the epochs and when to evaluate, and otherwise `null`."""
    time_limit: Positive | None = None
    """Minutes for one trial. If they are too few, the schedule is [shortened to fit](training.md#a-time-limit)."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """`auto` trains and validates in bf16 where the hardware has it, and in fp16 on
    [other GPUs](performance.md#on-cuda). Test rows are scored in fp32, as in serving."""
    fast: bool = True
    """Use the [fast path](performance.md) where the model has one. `false` runs the model's own code."""
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 42
    """Seeds the new weights, the order of batches and dropout. It has no effect on splits."""

    def keys_in_place_of_auto(self) -> list[str]:
        """Return the dotted keys by which the config sets the rate or the length of training itself."""
        values = {"learning_rate": self.learning_rate, "epochs": self.epochs, "max_steps": self.max_steps}
        return [f"train.{key}" for key, value in values.items() if value not in (AUTO, None)]


class Select(Section):
    """The `select` section: how the best checkpoint is chosen."""

    metric: str | None = None
    """The validation metric that picks the checkpoint. Each task has a default."""


class Export(Section):
    """The `export` section: what the registered model runs on."""

    format: Literal["onnx"] | None = None
    """`onnx` exports the selected model before it is judged. It then runs on ONNX Runtime, without torch."""
    int8: Literal["auto"] | bool = "auto"
    """Whether the exported weights are quantized. `auto` does so only if validation shows no real loss."""


class Gate(Section):
    """The `gate` section: what a new model has to show to replace the champion."""

    enabled: bool = True
    """`false` promotes every model, except a version that was rolled back."""
    metric: str | None = None
    """The test metric that champion and challenger are compared by. Default: `select.metric` if set, or the task's."""
    confidence: Annotated[Number, Field(gt=0.5, le=0.999)] = 0.95
    """The confidence level of each one-sided bound on the gain."""
    looks: Annotated[Count, Field(le=10_000)] = 1
    """The verdicts over which the confidence holds: 52 for a year of weekly runs."""
    margin: NotNegative = 0.0
    """How much worse a fresher model may be, than the champion and than the last one that won outright."""
    on_inconclusive: Literal["keep", "promote"] = "keep"
    """What happens when the test rows can't tell the two apart."""
    floors: dict[str, Number] = {}
    """`{metric: value}`: reject a model whose test score is worse than this."""
    max_slice_drop: NotNegative | None = None
    """Reject a model that is worse than the champion by more than this on any slice."""
    min_slice_rows: Count = 30
    """Smaller slices are exempt from `max_slice_drop`."""
    max_class_drop: Share | None = 0.2
    """Reject a model whose F1 on any one class, label or slot is lower than the champion's by more than this, and by
    more than chance explains. `null` turns this off."""
    max_broken: Share | None = None
    """Reject a model that gets more than this share of the champion's right answers wrong."""
    must_pass: Source | None = None
    """A file like `data.test`, with rows that a champion has to get right. Their texts are kept out of training."""
    approval: bool = False
    """`true` leaves a winner `pending` until `textmill promote` approves it."""


class DriftLimits(Section):
    """The `drift` section: how far the data may differ from the champion's before the run stops."""

    max_rows_lost: Share | None = None
    """Stop before training if more than this share of the champion's texts is gone from `data.train`."""
    max_class_shift: Share | None = None
    """Stop if more than this share of rows would have to change class to restore the champion's shares."""
    max_length_ratio: Annotated[Number, Field(ge=1)] | None = None
    """Stop if the median text length grew or shrank by more than this factor."""
    new_labels: Literal["warn", "stop"] = "warn"
    """What a label does that the champion's data lacked."""
    vanished_labels: Literal["warn", "stop"] = "warn"
    """What a label does that only the champion's data had."""


class Report(Section):
    """The `report` section: what a run shows of itself."""

    examples: bool = True
    """Show rows in the report. `false` keeps the data's cells out of MLflow, KFP, the logs and the webhook."""
    observer: bool = False
    """For language models: print the speed at each report as a `PyTorchObserver` JSON line too."""


class Config(Section):
    """A whole config. Each task subclasses it to add keys of its own."""

    name: Annotated[Text, Field(min_length=1, max_length=120)]
    """The MLflow experiment and registered model. Default: the file's stem."""
    task: str = "classify"
    """What the model learns to do. Each [task](tasks.md) has some keys of its own."""
    data: Data
    model: Model = Model()
    train: Train = Train()
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """A grid such as `{train.learning_rate: [2e-5, 5e-5]}`, over keys of `train`, `model.freeze_backbone` and
    `model.lora`."""
    select: Select = Select()
    export: Export = Export()
    gate: Gate = Gate()
    drift: DriftLimits = DriftLimits()
    report: Report = Report()

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if UNFIT_FOR_NAME.search(name):
            raise ValueError("can't hold quotes or any of / \\ : @ %, or start with a dot or a space")
        return name


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a config's values under dotted keys. Keys that users choose, such as labels, stay inside their value."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and not prefix and key != "sweep":
            flat |= flattened(value, f"{key}.")
        else:
            flat[prefix + key] = value
    return flat
