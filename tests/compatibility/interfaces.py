"""Reads what programs and scripts rely on: the protos, the flags, Python's calls, the metrics."""

import inspect
import json
import os
import re
import subprocess
from pathlib import Path

import embank
from support import run

BUF = os.environ.get("EMBANK_BUF")
PROTOS = Path(__file__).parents[2] / "proto"
# FILE is buf's strictest set of rules. It guards generated code and JSON as well as the wire.
# Release 0.1.0 has no options for Go and Java; CHANGELOG.md has the upgrade step.
OPTIONS = ["GO_PACKAGE", "JAVA_MULTIPLE_FILES", "JAVA_OUTER_CLASSNAME", "JAVA_PACKAGE"]
ALLOWED = [f"FILE_SAME_{option}" for option in OPTIONS]
RULES = json.dumps({"version": "v2", "breaking": {"use": ["FILE"], "except": ALLOWED}})


def write_descriptors(path):
    subprocess.run([BUF, "build", PROTOS, "--exclude-source-info", f"--output={path}"], check=True)


def breaking_changes(protos, descriptors):
    """The names of the rules that this folder of protos breaks, each with buf's message."""
    command = [
        BUF,
        "breaking",
        f"--against={descriptors}",
        f"--config={RULES}",
        "--error-format=json",
    ]
    done = subprocess.run(command, cwd=protos, capture_output=True, text=True)
    assert done.returncode in (0, 100), done.stderr  # The latter says that it has found some.
    return [
        (found["type"], found["message"]) for found in map(json.loads, done.stdout.splitlines())
    ]


def flags_of(*verb):
    """A line for each verb below this one, and for each flag, choice and variable of theirs."""
    done = run(*verb, "--help")
    assert done.returncode == 0, done.stderr
    options, *below = re.split(r"(?im)^subcommands:$", done.stdout)
    words = re.findall(r"Env:(\w+)", options)
    for flag, rest in re.findall(r"(?m)^ {2,12}(?:-\w, *)?(--[\w-]+)(.*)", options):
        choices = re.search(r"\{(.*?)\}", rest)
        words += [flag, *(f"{flag}={one}" for one in (choices[1].split(",") if choices else []))]
    lines = {" ".join(["embank", *verb, word]) for word in words}
    for name in re.findall(r"(?m)^  (\w[\w-]*)", "".join(below)):
        lines |= flags_of(*verb, name)
    return lines


def calls_of(thing=embank, path="embank"):
    """A line for each public name from here on, and for each way to pass one of its arguments."""
    lines = {path}
    if inspect.ismodule(thing):
        names = thing.__all__
    elif inspect.isclass(thing):
        own = [kind for kind in thing.__mro__ if kind.__module__.startswith("embank")]
        names = {name for kind in own for name in vars(kind) if not name.startswith("_")}
    else:
        names = []
    for name in names:
        lines |= calls_of(getattr(thing, name), f"{path}.{name}")
    function = thing.__init__ if inspect.isclass(thing) else thing
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters
        for place, one in enumerate(one for one in parameters.values() if one.name != "self"):
            lines.add(f"{path}({one.name})")
            if one.kind == one.POSITIONAL_OR_KEYWORD:
                lines.add(f"{path}({one.name}) in place {place}")
            if one.default is not one.empty:
                lines.add(f"{path}({one.name}) is optional")
    return lines


def metric_names():
    """From the manual, which tests/deploy holds to what servers really export."""
    manual = (PROTOS.parent / "docs" / "monitoring.md").read_text()
    return set(re.findall(r"(?m)^\| `((?:embank|process)_\w+)` \|", manual))


LISTS = {"flags.txt": flags_of, "calls.txt": calls_of, "metrics.txt": metric_names}
