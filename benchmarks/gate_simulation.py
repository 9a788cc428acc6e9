"""How often is the gate wrong: in one verdict, over a year, on a lost class, and with a margin?

    python benchmarks/gate_simulation.py [--replications 2000] [PART ...]

Each replication draws new test sets for classifiers whose true difference is known, and puts them through the gate's
own code. docs/gate.md has the figures.
"""

import argparse
from collections import Counter
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from textmill.config.schema import Gate
from textmill.data.spec import Targets
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.gate import Comparison, Verdict, compare, decide, judge
from textmill.evaluation.guards import Regressions, class_drops, failed_behaviour
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.evaluation.paired import ANCHOR, CHALLENGER, CHAMPION, PairedResults
from textmill.tasks.classify.metrics import build_metrics

ROWS = 1000
DISAGREEMENT = 0.06
BOTH_WRONG = 0.07
WEEKS = 52
CLASSES = 77
ROWS_PER_CLASS = 40
MARGIN = 0.03
WEEKLY_LOSS = 0.005

_ACCURACY = Metric(lambda statistics, counts: float(counts @ statistics["correct"] / counts.sum()))
_METRICS = MetricSet({"accuracy": _ACCURACY}, "accuracy", "accuracy", [], "", "")
_comparisons: dict[tuple[Any, ...], Comparison] = {}


# One verdict


def simulate(true_gain: float, replications: int, metric: str = "accuracy", seed: int = 0) -> Counter[str]:
    """Return how often each decision fell, and under `naive` how often "new ≥ old" would have promoted."""
    random = np.random.default_rng(seed)
    outcomes = Counter[str]()
    wins = (DISAGREEMENT + true_gain) / 2
    losses = (DISAGREEMENT - true_gain) / 2
    reducer = build_metrics(Targets(["no", "yes"], "yes")).all[metric]
    test = _compare_once if metric == "accuracy" else compare
    settings = {"against": "champion", "confidence": 0.95, "margin": 0.0, "looks": 1}
    for _ in range(replications):
        truth = random.integers(2, size=ROWS)
        kind = random.choice(4, ROWS, p=[wins, losses, BOTH_WRONG, 1 - DISAGREEMENT - BOTH_WRONG])
        challenger = _model(truth, np.isin(kind, [1, 2]))
        champion = _model(truth, np.isin(kind, [0, 2]))
        found = test(metric, reducer, challenger, champion, np.arange(ROWS), **settings)
        outcomes[decide(found)[0]] += 1
        if found.gain >= 0:
            outcomes["naive"] += 1
    return outcomes


def _model(truth: NDArray[np.int64], wrong: NDArray[np.bool_]) -> dict[str, NDArray[np.generic]]:
    predicted = truth ^ wrong
    return {"truth": truth, "predicted": predicted, "probabilities": np.eye(2)[predicted], "correct": 1.0 - wrong}


# A year of verdicts


def simulate_year(
    gate: Gate, weekly_loss: float, random: np.random.Generator, anchored: bool = True
) -> tuple[int, float]:
    """Return a year's promotions, and the accuracy that its last champion has truly lost against its first.

    Each week has new test rows, and a challenger that is `weekly_loss` worse than the champion.
    """
    losses = {CHAMPION: 0.0}
    promotions = 0
    for _ in range(WEEKS):
        losses[CHALLENGER] = losses[CHAMPION] + weekly_loss
        verdict = _weeks_verdict(gate, losses, random)
        if verdict.decision == "promoted":
            promotions += 1
            anchor = {ANCHOR: losses[verdict.anchor]} if verdict.anchor and gate.margin and anchored else {}
            losses = {CHAMPION: losses[CHALLENGER], **anchor}
    return promotions, losses[CHAMPION]


def _weeks_verdict(gate: Gate, losses: dict[str, float], random: np.random.Generator) -> Verdict:
    """Draw test rows for models that have lost this much accuracy, and judge them."""
    difficulty = random.random(ROWS)
    # Every model fails on the hardest rows, the more of them the worse it is, and tosses a coin on the easiest.
    is_toss = difficulty > 1 - 2 * DISAGREEMENT
    statistics = {}
    for role, loss in losses.items():
        correct = np.where(is_toss, random.random(ROWS) < 0.5, difficulty > BOTH_WRONG + loss)
        statistics[role] = {"correct": correct.astype(float)}
    results = PairedResults(statistics, np.ones(ROWS, dtype=bool))
    with mock.patch("textmill.evaluation.gate.compare", _compare_once):
        return judge(gate, _METRICS, results, np.arange(ROWS), [], is_champion=False, rolled_back=False)


def _compare_once(
    name: str, metric: Metric, new: Arrays, old: Arrays, groups: NDArray[Any], **settings: Any
) -> Comparison:
    """Call `compare` once for each number of wins and losses, which is all that a gain in accuracy depends on."""
    difference = new["correct"] - old["correct"]
    key = ((difference > 0).sum(), (difference < 0).sum(), settings["margin"], settings["looks"])
    if key not in _comparisons:
        _comparisons[key] = compare(name, metric, new, old, groups, **settings)
    return _comparisons[key]


# A lost class


def is_blocked(loses_a_class: bool, random: np.random.Generator) -> bool:
    """Return whether the class guard blocks a challenger that is as good as the champion, but perhaps for one class."""
    truth = np.repeat(np.arange(CLASSES), ROWS_PER_CLASS)
    recall = random.beta(9, 1.2, CLASSES)  # about 0.88, and under 0.6 for one class in fifty
    confused_with = (truth + random.integers(1, 4, len(truth))) % CLASSES

    def answers() -> NDArray[Any]:
        own_recall = recall + random.normal(0, 0.03, CLASSES)  # two trainings really differ on each class
        return np.where(random.random(len(truth)) < own_recall[truth], truth, confused_with)

    challenger = answers()
    if loses_a_class:
        challenger = np.where(challenger == 0, 1, challenger)
    names = list(map(str, range(CLASSES)))
    new, old = ([ClassCounts.of_one_per_row("class", names, truth, given)] for given in (challenger, answers()))
    return bool(failed_behaviour(Gate(), Regressions(classes=class_drops(new, old, np.arange(len(truth))))))


# The tables


def _print_verdicts(replications: int, metric: str) -> None:
    print("| True gain | promoted | inconclusive | rejected | promoted by “new ≥ old” |\n|---|---|---|---|---|")
    for true_gain in (0.0, -0.01, 0.03):
        counts = simulate(true_gain, replications, metric)
        shares = (f"{counts[name] / replications:.2%}" for name in ("promoted", "inconclusive", "rejected", "naive"))
        print(f"| {true_gain:+.2f} | {' | '.join(shares)} |", flush=True)


def _print_looks(replications: int) -> None:
    print("| `gate.looks` | Years in which an equal model is promoted |\n|---|---|")
    for looks in (1, WEEKS):
        random = np.random.default_rng(0)
        years = [simulate_year(Gate(looks=looks), 0.0, random)[0] > 0 for _ in range(replications)]
        print(f"| {looks} | {np.mean(years):.2%} |", flush=True)


def _print_classes(replications: int) -> None:
    print("| Challenger | Blocked by the class guard |\n|---|---|")
    for title, loses_a_class in (("equal", False), ("has lost a class", True)):
        random = np.random.default_rng(0)
        print(
            f"| {title} | {np.mean([is_blocked(loses_a_class, random) for _ in range(replications)]):.2%} |", flush=True
        )


def _print_margin(replications: int) -> None:
    print("| Gate | Promotions a year | Mean loss | Years that lose more than the margin |\n|---|---|---|---|")
    for title, looks, anchored in (("no anchor", 1, False), ("`looks: 1`", 1, True), ("`looks: 52`", WEEKS, True)):
        random = np.random.default_rng(0)
        gate = Gate(margin=MARGIN, looks=looks)
        promotions, losses = np.array(
            [simulate_year(gate, WEEKLY_LOSS, random, anchored) for _ in range(replications)]
        ).T
        beyond = (losses.round(9) > MARGIN).mean()
        print(f"| {title} | {promotions.mean():.1f} | {losses.mean():.3f} | {beyond:.2%} |", flush=True)


def main() -> None:
    """Print the tables that the command line names."""
    parts = {
        "verdict": lambda replications: _print_verdicts(replications, options.metric),
        "looks": _print_looks,
        "classes": _print_classes,
        "margin": _print_margin,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; default: all")
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument(
        "--metric", default="accuracy", choices=["accuracy", "f1", "macro_f1", "mcc"], help="of `verdict`"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(parts)}")
    for part in options.parts or parts:
        parts[part](options.replications)
        print()


if __name__ == "__main__":
    main()
