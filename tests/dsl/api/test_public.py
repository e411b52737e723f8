"""What users may rely on. A documented program keeps working unless users gain by the break.

So a line may be added to these snapshots. One that changes or goes needs its upgrade step in CHANGELOG.md. Stored
files always open: the tests of tests/data/0.1.0 hold that.
"""

import inspect

import attrs
import typer.main

import dia
from dia.api.entries import entry
from dia.cli.commands import COMMANDS, application

OPERATORS = ["call", "getitem", "contains", "matmul", "pow", "add", "sub", "mul", "truediv", "neg"]


def signature(function):
    found = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def described(name, value):
    if not inspect.isclass(value):
        return [name + (signature(value) if callable(value) else "")]
    if issubclass(value, Exception):
        return [f"{name} is a {value.__base__.__name__}"]
    made_by_users = name in ("Measure", "State", "Probe")
    lines = [name + (signature(value) if made_by_users else "")]
    fields = {field.name for field in attrs.fields(value)} if attrs.has(value) else set()
    members = {member for member in {*dir(value), *fields} if not member.startswith("_")}
    for member in sorted(members | {f"__{word}__" for word in OPERATORS}.intersection(dir(value))):
        found = getattr(value, member, None)
        lines.append(f"{name}.{member}" + (signature(found) if inspect.isroutine(found) else ""))
    return lines


def test_python_names(snapshot):
    snapshot("\n".join(line for name in sorted(dia.__all__) for line in described(name, getattr(dia, name))))


def test_prelude_and_built_in_names(snapshot):
    empty = dia.loads("")
    snapshot("\n".join(f"{name}: {entry(empty, name).type}" for name in sorted(dia.prelude.__all__)))


def test_commands_and_flags(snapshot):
    commands = typer.main.get_command(application(list(COMMANDS))).commands
    lines = [
        f"dia {name} {' '.join([*parameter.opts, *parameter.secondary_opts])}"
        for name in sorted(commands)
        for parameter in commands[name].params
    ]
    snapshot("\n".join(lines))
