"""What a reviewer has to know of a model whatever the gate says, each with its likely cure."""

import math
from collections.abc import Mapping

from textmill.config.auto import Choice
from textmill.evaluation.metrics import Metric, MetricSet
from textmill.evaluation.paired import ANCHOR, CHALLENGER, CHAMPION
from textmill.jobs.records import Champion, Evaluation, Trial
from textmill.jobs.trials import TrialSpec
from textmill.runtime.text import counted, first_few, listed
from textmill.tasks.relabelling import renaming_advice

# What the last evaluation must have gained for training to count as unfinished.
_SCORE_GAIN = 0.01
_LOSS_SHARE = 0.02
_MUCH_TRUNCATED = 0.2
_MORE_TIME = "Raise train.time_limit, or start from a smaller model."


def concerns_about(trial: TrialSpec, result: Trial, evaluation: Evaluation) -> list[str]:
    """Return the concerns about the selected trial's model, the gravest first."""
    unfinished = still_improving(result, trial.spec.plan.metric, trial.spec.metrics.all, trial.choice)
    renamed = _renamed_labels(trial, evaluation.champion)
    found = [renamed, _behind_a_baseline(trial, result, evaluation), *trial.tokens.concerns, unfinished]
    return [concern for concern in found if concern]


def caveats(champion: Champion, metrics: MetricSet) -> list[str]:
    """Return the sentences that a comparison with this champion has to be read with."""
    sentences = []
    if not champion.training_rows_known:
        sentences.append("The champion was imported, so its training rows are unknown: it may have seen test rows.")
    if (labels := champion.labels) is None:
        return sentences
    if labels.counted_as:
        pairs = [f"{old!r} as {new!r}" for old, new in labels.counted_as.items()]
        sentences.append(f"The labels have changed, and the champion's answers count {first_few(pairs)}.")
    if labels.dropped:
        sentences.append(f"The data no longer has the champion's {listed(labels.dropped, 3)}.")
    if labels.new:
        sentences.append(f"The champion doesn't know {listed(labels.new, 3)}.")
    metric = metrics.all[metrics.gate]
    gains = []
    for rows, kind, scores in [
        (labels.shared_rows, "labels that both know", labels.on_shared),
        (labels.new_rows, "new ones", labels.on_new),
    ]:
        if scores:
            gain = metric.gain(scores[CHALLENGER], scores[CHAMPION])
            gains.append(f"{gain:+.4f} on {counted(rows, 'row')} with {kind}")
    return [*sentences, f"The gain is {', and '.join(gains)}."] if gains else sentences


def _renamed_labels(trial: TrialSpec, champion: Champion | None) -> str | None:
    """Return a concern if some of the champion's labels look renamed or merged, with the map that says so."""
    if not (champion and champion.labels and (renames := champion.labels.looks_renamed)):
        return None
    return (
        f"The champion's {listed(renames, 3)} {'looks' if len(renames) == 1 else 'look'} renamed or merged. If so, "
        f"{renaming_advice(trial.config.data.renames(), renames)}"
    )


def _behind_a_baseline(trial: TrialSpec, result: Trial, evaluation: Evaluation) -> str | None:
    """Return a concern if the best baseline scores better than the model."""
    spec = trial.spec
    # Not gate.metric: by recall or calibration alone, a constant answer can beat a good model.
    name = spec.task.metrics(spec.targets).gate
    metric = spec.metrics.all[name]
    scores = {model: found[name] for model, found in evaluation.scoreboard.items() if name in found}
    baselines = [model for model in scores if model not in (CHALLENGER, CHAMPION, ANCHOR)]
    if CHALLENGER not in scores or not baselines:
        return None
    own = scores[CHALLENGER]
    best = max(baselines, key=lambda model: metric.gain(scores[model], own))
    if metric.gain(scores[best], own) <= 0:
        return None
    cure = _likely_cure(trial, result)
    return f"The model is worse than the {best}: {name} is {own:.4f} against {scores[best]:.4f}. {cure}"


def _likely_cure(trial: TrialSpec, result: Trial) -> str:
    """Return what to try first for a weak model."""
    config = trial.config
    tokens = trial.tokens
    if tokens.concerns:
        return "The likely cause is its tokenizer."
    if result.out_of_time:
        return _MORE_TIME
    if config.model.scratch_length():
        return "Train for longer with train.max_steps, or start from a pretrained model in model.name."
    if keys := config.train.keys_in_place_of_auto():
        return f"Let textmill choose a recipe that suits the data: remove {', '.join(keys)}."
    if config.model.freeze_backbone is True:
        return "Remove model.freeze_backbone, so that the whole model learns."
    if tokens.truncated > _MUCH_TRUNCATED:
        return f"Raise model.max_length, which cuts {tokens.truncated:.0%} of the rows."
    return "Add training rows, or name a larger model or one that knows this kind of text in model.name."


def still_improving(result: Trial, name: str, metrics: Mapping[str, Metric], choice: Choice) -> str | None:
    """Return a concern if the trial's last checkpoint was clearly better than any before, by the metric `name`."""
    last = result.evaluations[-1]
    earlier = [point for point in result.evaluations[:-1] if math.isfinite(point.values[name])]
    if last.step != result.best_step:
        return None
    if result.out_of_time:
        cure = _MORE_TIME
    elif choice.epochs:
        cure = f"Set train.epochs to {2 * choice.epochs:g}."
    else:
        cure = f"Set train.max_steps to {2 * last.step}."
    if not earlier:
        if result.out_of_time:
            return f"Time ran out at step {last.step:,}, so the model was probably still improving. {cure}"
        return None

    # On few validation rows a score jumps by chance, so the loss has to agree.
    for key in {name, "loss"} & last.values.keys():
        if not all(_has_improved(metrics[key], last.values[key], point.values[key]) for point in earlier):
            return None
    before = max(earlier, key=lambda point: metrics[name].gain(point.values[name], last.values[name]))
    return (
        f"The model was still improving when training ended: validation {name} went from {before.values[name]:.4f} "
        f"at step {before.step:,} to {last.values[name]:.4f} at step {last.step:,}. {cure}"
    )


def _has_improved(metric: Metric, now: float, before: float) -> bool:
    least = _SCORE_GAIN if metric.higher_is_better else _LOSS_SHARE * abs(before)
    return metric.gain(now, before) >= least
