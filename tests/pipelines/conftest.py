import os
import signal
import sys
import types

import pytest

from textmill.pipelines import cli


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `textmill` in this process, which has KFP imported already."""

    def run(*arguments):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "argv", ["textmill", *map(str, arguments)])
            patch.setattr(signal, "signal", lambda *_: None)
            patch.setattr(os, "environ", os.environ.copy())
            cli.main()
        out, err = capsys.readouterr()
        return types.SimpleNamespace(code=ended.value.code, out=out, err=err)

    return run
