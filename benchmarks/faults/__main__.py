"""Does a job come through kills, outages and other jobs with the result of an unbroken one?

    python -m benchmarks.faults [--seed N] [--short] [--store folder|minio] [--only TEXT]

It needs MinIO (`make tools`). Each case is logged to standard error, and the table goes to standard output.
"""

import argparse
import collections
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.faults import controls, crowds, kills, outages
from benchmarks.faults.forking import Violation
from benchmarks.faults.lab import Case, Lab

STORES = ("folder", "minio")
SCENARIOS = (
    outages.of_mlflow,
    outages.of_s3,
    crowds.of_four,
    kills.of_whole_programs,
    kills.at_random,
    kills.at_boundaries,
)


@dataclass
class Tally:
    """One line of the table: the cases of one scenario on one store."""

    cases: int = 0
    seconds: float = 0
    violations: list[str] = field(default_factory=list)
    remarks: collections.Counter[str] = field(default_factory=collections.Counter)

    def add(self, lab: Lab, case: Case) -> None:
        """Run a case, and count its outcome."""
        started = time.monotonic()
        try:
            remark = case.run()
            if remark:
                self.remarks[remark] += 1
        except Exception as error:  # one case that goes astray should not cost the others
            keep_as = Path(tempfile.mkdtemp(prefix="textmill-violation-"))
            lab.clear(keep_as)
            remark = f"VIOLATION: {error if isinstance(error, Violation) else traceback.format_exc()} (see {keep_as})"
            self.violations.append(f"{lab.store}, {case.scenario}, {case.title}: {remark}")
        seconds = time.monotonic() - started
        self.cases += 1
        self.seconds += seconds
        print(f"{lab.store} {seconds:5.1f} s  {case.scenario}: {case.title}: {remark or 'ok'}", file=sys.stderr)


def main() -> int:
    """Run the chosen cases, print the table, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="a few cases of the cheaper scenarios, as CI runs them")
    parser.add_argument("--store", choices=STORES, help="default: both")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose line holds this text")
    options = parser.parse_args()

    started = time.monotonic()
    stores = [options.store] if options.store else STORES
    tallies: dict[tuple[str, str], Tally] = collections.defaultdict(Tally)
    with tempfile.TemporaryDirectory(prefix="textmill-faults-") as folder:
        lab = Lab(Path(folder))
        for store in stores:
            scenarios = (*SCENARIOS, controls.of_the_checks) if store == stores[0] else SCENARIOS
            with lab.using(store):
                for scenario in scenarios:
                    for case in scenario(lab, options.seed, options.short):
                        if options.only in f"{case.scenario}: {case.title}":
                            tallies[store, case.scenario].add(lab, case)

    print("| Store | Scenario | Cases | Violations | Seconds | Remarks |\n|---|---|---|---|---|---|")
    for (store, scenario), tally in tallies.items():
        remarks = ", ".join(f"{count} {text}" if count > 1 else text for text, count in tally.remarks.items())
        print(f"| {store} | {scenario} | {tally.cases} | {len(tally.violations)} | {tally.seconds:.0f} | {remarks} |")
    cases = sum(tally.cases for tally in tallies.values())
    violations = [violation for tally in tallies.values() for violation in tally.violations]
    print(f"\nSeed {options.seed}: {cases} cases, {len(violations)} violations, {time.monotonic() - started:.0f} s")
    for violation in violations:
        print(violation)
    return 1 if violations or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
