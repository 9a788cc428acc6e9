from sqlalchemy.orm import Session

from textmill.tracking.runs import JOB, Experiment


def test_two_runs_that_log_a_new_dataset_at_the_same_moment_both_have_it(mill, monkeypatch):
    runs = [Experiment(mill.environment, "reviews").open({JOB: job}, {}) for job in ("one", "other")]
    dataset, rivals, insert = ("reviews", "s3://acme/reviews", "f" * 64, {"train": 8}), runs[1:], Session.add_all

    def overtaken(session, rows):
        if rivals:
            rivals.pop().log_dataset(*dataset)
        insert(session, rows)

    monkeypatch.setattr(Session, "add_all", overtaken)
    runs[0].log_dataset(*dataset)
    assert [[used.dataset.digest for used in run.inputs.dataset_inputs] for run in mill.runs()] == [["f" * 32]] * 2
