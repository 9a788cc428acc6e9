"""A whole TEXTMILL_HOME of format 1, as an archive that opens in any folder.

Running this file writes the archive. Once a release has had it, it must not be written again: it stands for the
stores that users have. A later format gets an archive of its own.
"""

import contextlib
import io
import json
import os
import re
import socket
import sqlite3
import sys
import tarfile
import tempfile
from pathlib import Path

ARCHIVE = Path(__file__).parents[1] / "compatibility" / "format-1.tar.xz"
TEXTS = ["w1 good w2", "w3 awful"]
INTERRUPTED, STOPPED_AT = {"train.seed": 7}, 4
_ROOT, _DUMP = b"/@ROOT@", "home/mlflow.sql"


def unpack(folder):
    """`folder` gets the home, a config with its data and model, and `expected.json`."""
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read().replace(_ROOT, bytes(folder)))
    with contextlib.closing(sqlite3.connect(folder / "home" / "mlflow.db")) as database:
        database.executescript((folder / _DUMP).read_text())


def _fill(folder):
    """Two versions, a champion and its predecessor, and then a run that was killed in training."""
    import yaml

    from support.attempts import Attempts
    from support.mill import Mill
    from support.rows import make_rows
    from support.tiny import save_tiny_model
    from textmill import pipelines
    from textmill.components import finish

    mill = Mill(folder, save_tiny_model(folder / "model", hidden_size=8, num_hidden_layers=1, intermediate_size=8))
    config = yaml.safe_load(mill.config_file.read_text())
    config["train"] |= {"max_steps": 6, "eval_steps": 2}
    mill.config_file.write_text(yaml.safe_dump(config | {"gate": {"enabled": False}}))
    for count in (100, 120):
        mill.write(make_rows(count))
        result = mill.run()
    expected = {"result": result.model_dump(mode="json"), "predictions": pipelines.predict("reviews", TEXTS)}
    expected["status"] = pipelines.status("reviews").model_dump(mode="json", exclude={"champion_age_days"})
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))
    Attempts(mill, INTERRUPTED).killed(STOPPED_AT + 1)
    with contextlib.suppress(pipelines.TextmillError):
        finish.run(mill.job.id, cancelled=True, interface=1)


def _pack(folder):
    with contextlib.closing(sqlite3.connect(folder / "home" / "mlflow.db")) as database:
        (folder / _DUMP).write_text("\n".join(database.iterdump()))
    places = [tempfile.gettempdir() + "/", sys.prefix, str(Path(__file__).parents[2]), socket.gethostname()]
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder).as_posix()
            # Plots and reports are for people, and would be most of the archive.
            if path.is_dir() or re.search(r"^kfp/|mlflow\.db|\.(png|html|pyc)$", name):
                continue
            content = path.read_bytes().replace(bytes(folder), _ROOT)
            content = re.sub(rb'(?<="host": ")[^"]*', b"elsewhere", content)
            # MLflow notes the scratch folder that a model's files came from, and never reads it.
            content = re.sub(rb"%b/textmill-[\w-]+" % re.escape(tempfile.gettempdir()).encode(), b"/scratch", content)
            leaked = [place for place in places if len(place) > 4 and place.encode() in content]
            assert not leaked, f"{name} holds {leaked}"
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    import conftest  # noqa: F401 - it cuts the tests off from the network and from the user's settings

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TEXTMILL_HOME"] = f"{scratch}/home"
        _fill(Path(scratch))
        _pack(Path(scratch))
    print(f"{ARCHIVE}: {ARCHIVE.stat().st_size:,} bytes")
