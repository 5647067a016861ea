"""Runs clang-tidy on every C++ file of a finished build, except those that passed as they are.

A pass is remembered under a hash of the file, of every header that it was compiled with, of its
compiler flags and of the checks, so checkouts in different folders share their results.

Most of the time goes to headers. So when many files are due, those of a target are joined into one
text and checked together. They are joined rather than included, because some checks look only at
the main file. A file is reported only for what is found when it is checked alone.
"""

import collections
import dataclasses
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
MOST_SINGLY, MOST_JOINED = 6, 32
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "embank" / "tidy"


@dataclasses.dataclass(frozen=True)
class Source:
    path: Path
    target: str
    flags: tuple[str, ...]
    mark: Path  # Exists once the file has passed.


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    """What Ninja saw the compiler read."""
    inputs = {}
    for block in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        heading, *lines = block.splitlines()
        paths = [Path(os.path.normpath(build / line.strip())) for line in lines]
        inputs[heading.partition(": ")[0]] = paths
    return inputs


def sources_of(build: Path) -> Iterator[Source]:
    """Those of the checkout, whether they are compiled alone or in a unity build's batch."""
    inputs = inputs_by_object(build)
    version = output_of(TIDY, "--version").splitlines()[0]
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags, output = tuple(words[1 : words.index("-o")]), words[words.index("-o") + 1]
        compiled = Path(entry["file"])
        paths = [compiled]
        if compiled.parent.name == "Unity":
            paths = [Path(name) for name in re.findall(r'#include "(.+)"', compiled.read_text())]
        shared = hashlib.sha256((version + " ".join(flags).replace(str(ROOT), "")).encode())
        for path in (ROOT / ".clang-tidy", *inputs[output]):
            if path != compiled and path not in paths:
                shared.update(digest_of(path))
        for path in paths:
            if not path.is_relative_to(build):
                key = hashlib.sha256(shared.digest() + digest_of(path)).hexdigest()
                yield Source(path, output.partition(".dir/")[0], flags, CACHE / key)


def tidy(path: Path | str, flags: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
    command = [TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", str(path), "--", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def can_be_joined(source: Source) -> bool:
    """False where the other files would hide a finding, or would be compiled differently."""
    text = source.path.read_text()
    names = re.findall(r"(?m)^using [\w:]+::(\w+);", text)
    code = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", text)
    has_unused_using = any(len(re.findall(rf"\b{name}\b", code)) < 2 for name in names)
    return not has_unused_using and "HWY_TARGET_INCLUDE" not in text


def joined(sources: list[Source]) -> list[tuple[Source, str]]:
    """Each line with its file. A file's first include of a header that is in already is blank."""
    lines = []
    included: set[str] = set()
    for source in sources:
        earlier = set(included)
        for line in source.path.read_text().splitlines():
            header = line.split()[1] if line.startswith("#include ") else None
            lines.append((source, "" if header in earlier else line))
            if header is not None:
                earlier.discard(header)
                included.add(header)
    return lines


def suspects_among(sources: list[Source]) -> list[Source]:
    """Those that fail when joined, or all if the fault is in none of them."""
    lines = joined(sources)
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as text:
        text.writelines(f"{line}\n" for _, line in lines)
        text.flush()
        result = tidy(text.name, sources[0].flags)
    if result.returncode == 0:
        return []
    numbers = re.findall(rf"(?m)^{re.escape(text.name)}:(\d+):\d+: error", result.stdout)
    return list(dict.fromkeys(lines[int(number) - 1][0] for number in numbers)) or sources


def check(sources: list[Source]) -> None:
    """Leaves the mark of each source that passes, and prints the findings of the others."""
    while sources:
        suspects = suspects_among(sources) if len(sources) > 1 else sources
        if not suspects:
            for source in sources:
                source.mark.touch()
            return
        for source in suspects:
            result = tidy(source.path, source.flags)
            if result.returncode == 0:
                source.mark.touch()
            else:
                print(result.stdout or result.stderr, flush=True)
        sources = [source for source in sources if source not in suspects]


def batches_of(sources: list[Source]) -> list[list[Source]]:
    """The longest come first, so that the cores finish together."""
    batches = []
    by_target = collections.defaultdict(list)
    for source in sources:
        if len(sources) > MOST_SINGLY and can_be_joined(source):
            by_target[source.target, source.flags].append(source)
        else:
            batches.append([source])
    for group in by_target.values():
        count = -(-len(group) // MOST_JOINED)
        batches += [group[first::count] for first in range(count)]
    return sorted(batches, key=len, reverse=True)


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    due = [source for source in sources_of(Path(sys.argv[1]).resolve()) if not source.mark.exists()]
    print(f"{len(due)} files to check", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(check, batches_of(due)))
    return 0 if all(source.mark.exists() for source in due) else 1


if __name__ == "__main__":
    sys.exit(main())
