from textmill.jobs import logs
from textmill.jobs.job import Job
from textmill.jobs.logs import LogReader, LogWriter, explain_silent_end
from textmill.runtime.progress import announce, say
from textmill.store.entries import Store


def test_a_follower_gets_each_line_once_although_old_ones_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_MOST_LINES", 3)
    job = Job(Store.open(str(tmp_path)), "job")
    reader = LogReader(job)
    with LogWriter(job, "train", 1, is_rank=False).recording():
        assert [line.text for line in reader.new_lines()] == ["Starting train, trial 1"]
        assert [log.trial for log in reader.running_logs()] == [1]
        announce("Loading")
        for text in "abc":
            say(text)
    assert [(line.step, line.trial, line.text) for line in reader.new_lines()] == [("train", 1, text) for text in "abc"]
    assert (reader.new_lines(), reader.running_logs()) == ([], [])


def test_a_silent_end_names_memory_only_if_the_kernel_has_killed_for_it(tmp_path, monkeypatch):
    job = Job(Store.open(str(tmp_path)), "job")
    monkeypatch.setattr(logs, "out_of_memory_kills", lambda: 4)
    with LogWriter(job, "evaluate", None, is_rank=False).recording():
        assert explain_silent_end(job) == "The evaluate step ended without a word."
        monkeypatch.setattr(logs, "out_of_memory_kills", lambda: 5)
        assert "for lack of memory" in explain_silent_end(job)
