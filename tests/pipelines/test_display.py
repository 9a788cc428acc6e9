import io

from textmill.pipelines import display
from textmill.runtime.progress import Event


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_off_a_terminal_progress_is_a_plain_line_now_and_then(capsys, monkeypatch):
    clock = iter([0, 10, 40, 40, 50])
    monkeypatch.setattr(display, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    plain = display.PlainDisplay()
    for done in (1, 2, 3):
        plain.show(Event("progress", "Training", done, 9, 75))
    assert capsys.readouterr().err == "Training  2/9  ETA 0:01:15\n"


def test_a_terminal_gets_one_live_bar_and_no_markup(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with display.display() as show:
        show(Event("progress", "Training", 3, 4, 75))
        show(Event("line", "[bold]label[/bold]"))
    assert all(part in terminal.getvalue() for part in ("75%", "ETA 0:01:15", "[bold]label[/bold]"))
