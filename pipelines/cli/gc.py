"""The command that frees room in the store."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from textmill.pipelines.cli.options import AsJson, OnCluster, StoreLocation
from textmill.pipelines.cli.quiet import silence_libraries
from textmill.pipelines.display import printable

if TYPE_CHECKING:
    from textmill.pipelines.commands.gc import Collection

commands = typer.Typer()

_KIND_TITLES = {
    "trials": "trials, with their checkpoints",
    "tokens": "tokenized data",
    "snapshots": "data snapshots",
    "bases": "copies of starting models",
    "uploads": "files uploaded by submit",
    "lineages": "row hashes",
    "outputs": "outputs on test rows",
    "jobs": "records of runs",
    "orphans": "leftovers of killed runs",
    "unfinished": "unfinished writes",
}


@commands.command()
def gc(
    older_than: Annotated[
        float, typer.Option(min=0, metavar="DAYS", help="Free only what was last used longer ago than this.")
    ] = 7,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be freed, and change nothing.")] = False,
    store: StoreLocation = None,
    cluster: OnCluster = None,
    as_json: AsJson = False,
) -> None:
    """Free old checkpoints, caches and abandoned uploads. What an alias or a live run needs stays."""
    silence_libraries()
    from textmill.pipelines.commands.gc import gc as collect_garbage

    found = collect_garbage(older_than_days=older_than, dry_run=dry_run, store=store, cluster=cluster)
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        print(printable("\n".join(_summary_lines(found))))


def _summary_lines(found: "Collection") -> list[str]:
    """Return how much was freed and kept, then the number and size of the items of each kind, then the warnings."""
    freed = "Would free" if found.dry_run else "Freed"
    stay = "would stay" if found.dry_run else "stay"
    amount = decimal(found.freed_bytes) if found.freed else "nothing"
    lines = [f"{freed} {amount} in {found.store}. {decimal(found.kept_bytes)} {stay}."]
    for kind, title in _KIND_TITLES.items():
        if sizes := [item.bytes for item in found.freed if item.kind == kind]:
            lines.append(f"  {title:<32}{len(sizes):>7,}{decimal(sum(sizes)):>12}")
    return lines + [f"warning: {warning}" for warning in found.warnings]
