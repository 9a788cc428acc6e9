"""How long does a run take that finds nothing changed, beside merely importing kfp and mlflow?

    python benchmarks/unchanged_run.py [ARGUMENTS OF textmill run]

The default is the bundled example. It is trained first, unless TEXTMILL_HOME has it already.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5


def timed(command: list[str]) -> tuple[float, str]:
    """Run a command, and return its seconds and its output."""
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, output


def main() -> None:
    """Time both commands in turns, and print their medians and ratio."""
    run = [
        str(Path(sys.executable).with_name("textmill")),
        "run",
        *(sys.argv[1:] or ["--example", "sentiment"]),
        "--json",
    ]
    timed(run)
    seconds: dict[str, list[float]] = {"import kfp, mlflow": [], "unchanged run": []}
    for _ in range(ROUNDS):
        seconds["import kfp, mlflow"].append(timed([sys.executable, "-c", "import kfp, mlflow"])[0])
        elapsed, output = timed(run)
        if json.loads(output)["status"] != "unchanged":
            sys.exit("The run trained again, so this measures something else.")
        seconds["unchanged run"].append(elapsed)
    for name, values in seconds.items():
        print(f"{name}: median {statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})")
    imports, runs = map(statistics.median, seconds.values())
    print(f"ratio: {runs / imports:.2f}")


if __name__ == "__main__":
    main()
