"""Finds the programs that `make test-cluster` installs."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools" / "servers"


def tool(name):
    path = TOOLS / "bin" / name
    assert path.exists(), f"{path} is missing: run `make tools`"
    return path
