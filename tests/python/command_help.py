"""Every verb of the command and its arguments, as `--help` lists them."""

import functools
import re
from dataclasses import dataclass

from support import run


@dataclass(frozen=True)
class Argument:
    name: str  # "--server", or "FILE" for one that goes by its position.
    type: str  # Empty for a switch.
    required: bool
    variable: str | None
    default: str | None

    @property
    def takes_path(self):
        return bool({self.name, self.type} & {"DIR", "FILE", "LOCATION"})

    def given(self, value):
        return f"{self.name}={value}" if self.name.startswith("--") else str(value)


def _parse(line):
    name, *words = line.strip().split("  ")[0].split()
    variable = re.search(r"\(Env:(\w+)\)", line)
    typed = re.match(r"([A-Z][^=]*)(?:=(.*))?", words[0] if words else "")
    kind, default = (
        typed.groups() if typed and typed[1] not in ("Needs:", "Excludes:") else ("", None)
    )
    return Argument(name, kind, "REQUIRED" in words, variable and variable[1], default)


@functools.cache
def verbs(*verb):
    """The arguments of each verb below this one, by the verb's words."""
    own, _, below = run(*verb, "--help").stdout.partition("\nSubcommands:\n")
    if not below:
        return {verb: list(map(_parse, re.findall(r"(?m)^  (?:--|[A-Z]).*", own)))}
    names = re.findall(r"(?m)^  (\w[\w-]*)", below)
    return {words: found for name in names for words, found in verbs(*verb, name).items()}


def least_arguments(verb, folder, leave_out=None):
    """Enough for a verb to do its work without a question. Its paths are in `folder`."""
    values = {"FILE": folder / "1.npy", "--to": folder / "copy", "--data": folder / "data"}
    words = [
        argument.name if argument.name == "--yes" else argument.given(values.get(argument.name, 1))
        for argument in verbs()[verb]
        if argument != leave_out and (argument.required or argument.name in ("--table", "--yes"))
    ]
    return sorted(words, key=lambda word: word.startswith("--"))
