"""Four runs of one model name, started at the same moment on one store and one registry."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.faults.audit import Remains
from benchmarks.faults.forking import Child, Line, require
from benchmarks.faults.jobs import Attempt
from benchmarks.faults.lab import Case, Lab
from benchmarks.faults.workloads import FIRST, RIVALS, Workload
from textmill.jobs.records import Result


def of_four(lab: Lab, seed: int, short: bool) -> Iterator[Case]:
    """Yield the cases in which four runs start at once, with one config or with four."""
    if not short or lab.store == "minio":
        yield Case("four at once, one config", "", lambda: _same(lab))
    if not short or lab.store == "folder":
        yield Case("four at once, four configs", "", lambda: _different(lab))


def _same(lab: Lab) -> None:
    children, remains = _race(lab, [FIRST] * 4)
    expected = lab.unbroken(FIRST).remains
    require(remains.versions == expected.versions, f"there are {len(remains.versions)} versions")
    require((remains.aliases, remains.verdicts) == (expected.aliases, expected.verdicts), str(remains.verdicts))
    require(sum(bool(child.told("stepped")) for child in children) == 1, "more than one of them trained")


def _different(lab: Lab) -> None:
    """The gate is off, so each version replaces the one that was promoted before it."""
    _, remains = _race(lab, RIVALS)
    require(len(remains.versions) == 4, f"there are {len(remains.versions)} versions")
    line = [remains.aliases["champion"]]
    while (replaced := remains.verdicts[line[-1] - 1][1]) and len(line) <= 4:
        line.append(int(replaced))
    require(sorted(line) == [1, 2, 3, 4], f"the champions were {line[::-1]}")
    require(remains.aliases == {"champion": line[0], "previous": line[1]}, f"{remains.aliases} after {line[::-1]}")


def _race(lab: Lab, workloads: list[Workload]) -> tuple[list[Child], Remains]:
    """Start one job for each workload at the same moment, check each, and return them with what they left."""

    def start_paused(attempt: Attempt) -> Child:
        def work(line: Line) -> Result:
            line.wait()
            return attempt.steps(line)

        return lab.start(work)

    alone = [lab.unbroken(workload) for workload in workloads]
    lab.prepare(FIRST)
    children = [start_paused(lab.attempt(workload, attended=True)) for workload in workloads]
    for child in children:
        child.go_on()
    # A child whose pipe is full stands still, so all of them are read at once.
    with ThreadPoolExecutor(len(children)) as pool:
        results = list(pool.map(Child.result, children))
    remains = lab.audit()
    for result, expected in zip(results, alone, strict=True):
        require(remains.versions[result.model.version - 1] == expected.remains.versions[0], "the weights differ")
        require(result.metrics == expected.result.metrics, "the test metrics differ")
    curves = [
        points for (kind, _), points in zip(remains.statuses, remains.metric_points, strict=True) if kind == "trial"
    ]
    require(all(expected.remains.metric_points[-1] in curves for expected in alone), "a trial's curves are lost")
    require(all(points in [one.remains.metric_points[-1] for one in alone] for points in curves), "curves are mixed")
    require({status for _, status in remains.statuses} == {"FINISHED"}, str(remains.statuses))
    require(not remains.unfinished_moves and remains.trial_entries == len(set(workloads)), "something is left over")
    return children, remains
