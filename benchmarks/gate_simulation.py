"""How often does the gate promote a challenger that is equal, worse or better?

    python benchmarks/gate_simulation.py [--replications 2000]

Each replication draws a new test set for two classifiers whose true difference is known, and puts
it through the gate's own code with its default settings.
"""

import argparse
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from textmill.data.spec import Targets
from textmill.evaluation.gate import compare, decide
from textmill.tasks.classify.metrics import build_metrics

ROWS = 1000
DISAGREEMENT = 0.06
BOTH_WRONG = 0.07


def simulate(true_gain: float, replications: int, metric: str = "accuracy", seed: int = 0) -> Counter[str]:
    """Return how often each decision fell, and under `naive` how often "new ≥ old" would have promoted."""
    random = np.random.default_rng(seed)
    outcomes = Counter[str]()
    wins = (DISAGREEMENT + true_gain) / 2
    losses = (DISAGREEMENT - true_gain) / 2
    reducer = build_metrics(Targets(["no", "yes"], "yes")).all[metric]
    for _ in range(replications):
        truth = random.integers(2, size=ROWS)
        kind = random.choice(4, ROWS, p=[wins, losses, BOTH_WRONG, 1 - DISAGREEMENT - BOTH_WRONG])
        challenger = _model(truth, np.isin(kind, [1, 2]))
        champion = _model(truth, np.isin(kind, [0, 2]))
        found = compare(metric, reducer, challenger, champion, np.arange(ROWS), against="champion", confidence=0.95)
        outcomes[decide(found)[0]] += 1
        if found.gain >= 0:
            outcomes["naive"] += 1
    return outcomes


def _model(truth: NDArray[np.int64], wrong: NDArray[np.bool_]) -> dict[str, NDArray[np.generic]]:
    predicted = truth ^ wrong
    return {"truth": truth, "predicted": predicted, "probabilities": np.eye(2)[predicted]}


def main() -> None:
    """Print the share of each decision for an equal, a worse and a better challenger."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--metric", default="accuracy", choices=["accuracy", "f1", "macro_f1", "mcc"])
    options = parser.parse_args()
    print("| True gain | promoted | inconclusive | rejected | promoted by “new ≥ old” |\n|---|---|---|---|---|")
    for true_gain in (0.0, -0.01, 0.03):
        counts = simulate(true_gain, options.replications, options.metric)
        shares = (
            f"{counts[name] / options.replications:.2%}" for name in ("promoted", "inconclusive", "rejected", "naive")
        )
        print(f"| {true_gain:+.2f} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
