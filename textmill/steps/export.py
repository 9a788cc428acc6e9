"""The export step: turns the selected model into an ONNX graph, and decides on int8 by validation alone."""

from dataclasses import asdict, dataclass
from pathlib import Path

from textmill.data.extras import groups_of
from textmill.evaluation.metrics import Arrays, defined, load_arrays, score
from textmill.export.graph import graph_bytes, quantize, write_graph
from textmill.export.int8 import judge_int8
from textmill.export.scoring import milliseconds_per_row, on_onnx, require_same_answers
from textmill.jobs.records import Exported, Selection, Trial
from textmill.runtime.progress import announce, say, warn
from textmill.steps.context import StepContext
from textmill.store.entries import Entry, content_key
from textmill.tasks.card import ModelCard
from textmill.training.encoding import load_tokenizer, spread_by_length
from textmill.training.hardware import respect_cpu_limit
from textmill.training.scoring import score_test_rows

_LOGIC = 1  # raise it when the graphs change, so that no stored ones are reused


def export(context: StepContext) -> None:
    """Replace the job's `Selection` by its export, unless the config has no export.format or that is done."""
    selection = context.job.load(Selection)
    if context.spec.config.export.format and not selection.export:
        announce("Exporting to ONNX")
        respect_cpu_limit()
        selection = Exporter(context, selection).export()
        say(str(selection.export))
        context.job.save(selection)


@dataclass(frozen=True)
class _Candidate:
    """A graph that may be served, with what validation has fitted and found for it."""

    entry: Entry
    card: ModelCard
    statistics: Arrays
    warnings: list[str]


class Exporter:
    """Exports one selected model."""

    def __init__(self, context: StepContext, selection: Selection) -> None:
        self._context = context
        self._spec = context.spec
        self._selection = selection
        self._weights = context.fetch(selection.checkpoint)
        self._model = self._spec.task.model_class().load(self._weights, load_tokenizer(self._weights), selection.card)
        self._model.model.eval()
        self._rows = context.rows("validation")
        self._encoded = self._model.encode(self._model.tokenizer, self._rows, selection.card, "validation")

    def export(self) -> Selection:
        """Return the selection with the graph that it is to be served from."""
        chosen, reason = self._choose()
        folder = self._context.fetch(chosen.entry.key)
        exported = Exported(
            precision=chosen.card.onnx,
            reason=reason,
            entry=chosen.entry.key,
            digest=content_key("graphs", chosen.entry.files),
            megabytes=round(graph_bytes(folder) / 1e6, 2),
            torch_megabytes=round(sum(file.stat().st_size for file in self._weights.glob("*.safetensors")) / 1e6, 2),
            milliseconds=milliseconds_per_row(on_onnx(self._model, folder), self._encoded),
            torch_milliseconds=milliseconds_per_row(self._model, self._encoded),
        )
        selection = self._selection
        for warning in chosen.warnings:
            if warning not in selection.warnings:
                warn(warning)
        identity = content_key("versions", selection.checkpoint, asdict(chosen.card), exported.digest)
        changes = {"card": chosen.card, "warnings": chosen.warnings, "identity": identity, "export": exported}
        return selection.model_copy(update=changes)

    def _choose(self) -> tuple[_Candidate, str]:
        """Return the graph that export.int8 asks for, and why it is that one."""
        wanted = self._spec.config.export.int8
        fp32 = self._fp32()
        if wanted is False:
            return fp32, "export.int8 is false."
        int8 = self._int8(fp32.entry)
        metrics = self._spec.metrics
        scores = defined(score(metrics.all, fp32.statistics))
        watched = {name: metrics.all[name] for name in (self._spec.plan.metric, metrics.gate) if name in scores}
        is_as_good, reason = judge_int8(watched, int8.statistics, fp32.statistics, groups_of(self._rows))
        if is_as_good:
            return int8, reason
        return (int8, f"{reason} export.int8 is true all the same.") if wanted is True else (fp32, reason)

    def _fp32(self) -> _Candidate:
        """Return the plain graph. It gives the checkpoint's logits, so what select has fitted holds for it."""
        context = self._context
        selection = self._selection
        card = selection.card

        def build(folder: Path) -> None:
            example = self._model.model_inputs(self._model.collate(spread_by_length(self._encoded, 2)))
            write_graph(self._model.model, self._model.tokenizer, example, card.max_length, folder)
            exported = on_onnx(self._model, folder)
            encoded = exported.encode(exported.tokenizer, self._rows, card, "validation")
            require_same_answers(self._model, exported, self._encoded, encoded)

        key = content_key("exports", _LOGIC, selection.checkpoint, "fp32")
        entry, _ = context.store.ensure(key, context.scratch, build)
        outputs = load_arrays(context.fetch_file(selection.checkpoint, Trial.VALIDATION_OUTPUTS))
        return _Candidate(entry, card.with_onnx("fp32"), self._statistics(outputs, card), selection.warnings)

    def _int8(self, fp32: Entry) -> _Candidate:
        """Return the quantized graph, with a temperature and thresholds that are fitted to its own outputs."""
        context = self._context
        spec = self._spec
        key = content_key("exports", _LOGIC, fp32.files, "int8")
        entry, _ = context.store.ensure(key, context.scratch, lambda folder: quantize(context.fetch(fp32.key), folder))
        quantized = on_onnx(self._model, context.fetch(key))
        outputs = score_test_rows(quantized, self._encoded, "Scoring int8 on the validation rows", fast=False)
        card, warnings = spec.task.calibrate(outputs, self._rows, spec.card, spec.targets, spec.config)
        return _Candidate(entry, card.with_onnx("int8"), self._statistics(outputs, card), warnings)

    def _statistics(self, outputs: Arrays, card: ModelCard) -> Arrays:
        return self._spec.task.statistics(outputs, self._rows, card, self._spec.targets)
