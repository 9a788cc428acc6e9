"""A reviewer's questions answered in a sentence or two each, and the MLflow run's description that is made of those."""

import shlex
from dataclasses import dataclass

from textmill.jobs.records import Result
from textmill.report import tables
from textmill.report.inputs import ReportInputs
from textmill.runtime.text import counted, escape_markdown, markdown_table, one_line
from textmill.tracking.client import TAG_CHARACTERS
from textmill.tracking.runs import LEAD_CHARACTERS
from textmill.tracking.table_files import table_path
from textmill.tracking.verdict import champion_notes, first_lines

_LABEL_CHARACTERS = 60
_WEAK_F1 = 0.8
_LONG_STREAK = 3


@dataclass(frozen=True)
class Step:
    """Something that the reviewer may do next."""

    text: str
    command: str | None = None


def brief(inputs: ReportInputs) -> dict[str, str]:
    """Return the short answer to each question that follows the verdict, by its heading."""
    export = inputs.result.export
    return {
        "Better and worse": _better_and_worse(inputs),
        "Data": _data_changes(inputs),
        **({"Serving": str(export)} if export else {}),
        "Next": next_steps(inputs)[0].text,
    }


def _better_and_worse(inputs: ReportInputs) -> str:
    findings = inputs.findings
    rows = {kind: len(chosen) for kind, chosen in findings.notable.items()}
    sentences = []
    if inputs.evaluation.champion is None:
        sentences.append("It was compared with no earlier model.")
    elif "fixed_rows" in rows:
        sentences.append(f"It fixes {counted(rows['fixed_rows'], 'test row')} and breaks {rows['broken_rows']:,}.")
    elif "better_rows" in rows:
        nearer = counted(rows["better_rows"], "test row")
        sentences.append(f"It is nearer the expected answer on {nearer}, and further off on {rows['worse_rows']:,}.")
    for verb, sign in (("falls", -1), ("rises", 1)):
        for score in findings.largest_changes(sign, 1):
            sentences.append(
                f"F1 {verb} most for {_quoted(score.name)}, from {score.champion_f1:.2f} to {score.f1:.2f}."
            )
    if findings.classes and findings.champion is None:
        weakest = findings.classes[0]
        sentences.append(f"F1 is lowest for {_quoted(weakest.name)}, at {weakest.f1:.2f}.")
    gains = [part.gain for part in inputs.evaluation.slices if part.gain is not None]
    if gains and not findings.classes:
        better = sum(gain > 0 for gain in gains)
        worse = sum(gain < 0 for gain in gains)
        sentences.append(
            f"Of {counted(len(gains), 'slice')} of the test rows, it is better on {better} and worse on {worse}."
        )
    return " ".join(sentences) or "No part of the test rows can be compared by itself."


def _data_changes(inputs: ReportInputs) -> str:
    result = inputs.result
    changes = f"Changed since the last run: {result.changes}." if result.changes else "This is the first run."
    sentences = [one_line(changes, 300)]
    if drift := inputs.spec.plan.snapshot.drift:
        then, now = drift.rows
        sentences.append(f"The data has {counted(now, 'row')}, and the champion's had {then:,}.")
    else:
        sentences.append(f"It was trained on {counted(result.rows['train'], 'row')}.")
    if warnings := other_warnings(result):
        sentences.append(f"The checks gave {counted(len(warnings), 'warning')}.")
    return " ".join(sentences)


def next_steps(inputs: ReportInputs) -> list[Step]:
    """Return what the reviewer may do next. The first says what the verdict means for production."""
    result = inputs.result
    steps = _steps_for_verdict(inputs)
    if result.concerns:
        steps.append(Step("Try the cure that each warning beside the verdict names."))
    if result.champion and result.champion.inconclusive_in_a_row >= _LONG_STREAK and not inputs.spec.config.gate.margin:
        steps.append(Step("The champion is growing old. gate.margin lets an equally good, fresher model through."))
    if result.doubtful_labels:
        rows = counted(result.doubtful_labels, "row")
        steps.append(Step(f"Check the {rows} that may be labelled wrongly, in {table_path('doubtful_labels')}."))
    weakest = next(iter(inputs.findings.classes), None)
    if weakest and weakest.f1 < _WEAK_F1:
        apart = f" that tell it apart from {_quoted(weakest.taken_for)}" if weakest.taken_for else ""
        steps.append(Step(f"Add training rows of {_quoted(weakest.name)}{apart}: its F1 is only {weakest.f1:.2f}."))
    return steps


def _steps_for_verdict(inputs: ReportInputs) -> list[Step]:
    result = inputs.result
    name = result.model.name
    version = result.model.version
    champion = inputs.evaluation.champion_version

    def command(*words: object) -> str:
        cluster = ["--cluster", "PROFILE"] if inputs.kfp_url else []
        return shlex.join(["textmill", *map(str, words), *cluster, "--reason", "Say why."])

    if result.decision == "promoted":
        on_next_load = f"Production gets version {version} when it next loads models:/{name}@champion."
        steps = [Step(str(result.deployment or on_next_load))]
        if champion not in (None, version):
            steps.append(Step(f"If it misbehaves, go back to version {champion}:", command("rollback", name)))
        return steps
    if champion == version:
        stays = Step(f"Version {version} fails the gate, but stays in production until you roll it back.")
        return [stays, Step("To go back to the champion before it, if there was one:", command("rollback", name))]
    stays = Step(f"Version {champion} stays in production." if champion else "Production has no model yet.")
    if result.decision == "pending":
        return [stays, Step("To approve this version, and put it into production:", command("promote", name, version))]
    overrule = Step("To put this version into production all the same:", command("promote", name, version))
    if result.decision == "inconclusive":
        return [stays, Step("Run again when there are more test rows, or a better model."), overrule]
    return [stays, overrule]


def other_warnings(result: Result) -> list[str]:
    """Return the warnings that don't stand beside the verdict already."""
    return [warning for warning in result.warnings if warning not in result.concerns]


def run_description(inputs: ReportInputs) -> str:
    """Return the MLflow run's description in Markdown, with as many of its parts as fit."""
    result = inputs.result
    title, reason, *concerns = (escape_markdown(line[:1000]) for line in first_lines(result))
    scoreboard = tables.scoreboard(result, inputs.evaluation)
    facts = champion_notes(result)
    if result.positive is not None:
        facts.append(f"The positive class is {_quoted(result.positive)}.")
    facts.append("The full review is report.html, under Artifacts.")
    parts = [
        f"**{title}.** {reason}",
        *(concern.replace("Warning:", "**Warning:**", 1) for concern in concerns),
        "\n".join(f"- **{heading}:** {escape_markdown(answer)}" for heading, answer in brief(inputs).items()),
        markdown_table(scoreboard.head, scoreboard.rows),
        escape_markdown(" ".join(facts)),
    ]
    if inputs.kfp_url:
        parts.append(f"[The run in KFP](<{inputs.kfp_url}>)")
    parts += [f"- {escape_markdown(warning)}" for warning in other_warnings(result)]
    description = parts[0]
    for part in parts[1:]:
        if len(description) + len(part) <= TAG_CHARACTERS - LEAD_CHARACTERS:
            description += f"\n\n{part}"
    return description


def _quoted(label: str) -> str:
    return repr(one_line(label, _LABEL_CHARACTERS))
