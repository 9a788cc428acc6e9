"""The tasks. Each is one module or package with a `TASK`, and one entry here."""

import importlib

from textmill.tasks.protocol import Task

TASKS = {
    "classify": "textmill.tasks.classify.task",
}


def get_task(name: str) -> Task:
    task: Task = importlib.import_module(TASKS[name]).TASK
    return task
