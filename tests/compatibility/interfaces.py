"""Reads what programs and scripts rely on: the protos and the command's flags."""

import json
import os
import re
import subprocess
from pathlib import Path

from support import run

BUF = os.environ.get("EMBANK_BUF")
PROTOS = Path(__file__).parents[2] / "proto"
# FILE is buf's strictest set of rules. It guards generated code and JSON as well as the wire.
RULES = json.dumps({"version": "v2", "breaking": {"use": ["FILE"]}})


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
