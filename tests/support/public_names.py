"""All that outside programs may rely on, one fact a line. Run this file to add new facts to the pinned list."""

import inspect
import typing
from pathlib import Path

import typer.main
from pydantic import BaseModel

from textmill import components, pipelines
from textmill.config.cluster import Cluster
from textmill.config.validation import key_names
from textmill.pipelines.cli import app
from textmill.tasks import TASKS, get_task
from textmill.tasks.card import ModelCard

PINNED = Path(__file__).parents[1] / "compatibility" / "public-names.txt"


def public_names():
    names = {f"profile {key}" for key in key_names(Cluster)}
    for package in (pipelines, components):
        for name in package.__all__:
            names |= set(_of_object(f"{package.__name__}.{name}", getattr(package, name)))
    for name, step in vars(components.Steps("image")).items():
        spec = step.component_spec
        names |= {f"step {name}", *(f"step {name} output {output}" for output in spec.outputs or ())}
        for key, given in (spec.inputs or {}).items():
            names |= set(_argument(f"step {name}", key, not given.optional))
    for name, task in ((name, get_task(name)) for name in TASKS):
        names |= {f"config {name} {key}" for key in key_names(task.config)}
        for options in ({}, {"multi_label": True, "text_pair": True}):
            serving = get_task(name, options).serving(ModelCard(name, 16, options=options))
            names |= {f"predict {name} input {key}" for key in (*serving.example, *serving.params)}
            names |= set(_of_prediction(f"predict {name} output ", serving.outputs))
    return names | set(_of_command("textmill", typer.main.get_command(app)))


def _argument(owner, name, is_required):
    yield f"{owner} takes {name}"
    if is_required:
        yield f"{owner} requires {name}"


def _of_object(name, found):
    yield name
    if inspect.isclass(found):
        yield from (f"{name} is a {base.__name__}" for base in found.__mro__[1:-1])
        for member, value in vars(found).items():
            if inspect.isfunction(value) and (member == "__init__" or not member.startswith("_")):
                yield from _of_object(f"{name}.{member}", value)
        return
    for position, parameter in enumerate(inspect.signature(found).parameters.values()):
        yield from _argument(name, parameter.name, parameter.default is parameter.empty)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at {position}"
    yield from _of_result(f"{name} returns ", typing.get_type_hints(found).get("return"))


def _of_result(prefix, kind):
    """The commands print these same results as JSON."""
    if typing.get_origin(kind) is typing.Literal:
        yield from (f"{prefix.rstrip('.')} = {value}" for value in typing.get_args(kind))
    elif inspect.isclass(kind) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield prefix + name
            yield from _of_result(f"{prefix}{name}.", field.annotation)
    else:
        for inner in typing.get_args(kind):
            yield from _of_result(prefix, inner)


def _of_prediction(prefix, kind):
    if isinstance(kind, list):
        yield from _of_prediction(prefix, kind[0])
    elif isinstance(kind, dict) and str not in kind:
        for name, inner in kind.items():
            yield prefix + name
            yield from _of_prediction(f"{prefix}{name}.", inner)


def _of_command(name, command):
    yield name
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        spellings = [f"argument {arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        for spelling in spellings:
            yield from _argument(name, spelling, parameter.required)
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from _of_command(f"{name} {inner}", subcommand)


if __name__ == "__main__":
    pinned = set(PINNED.read_text().splitlines()) if PINNED.exists() else set()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned | public_names())))
