"""Runs clang-tidy on every C++ file of a finished build, except those that passed as they are.

A pass is remembered under a hash of the file, of every header that it includes, of its compiler
flags and of the checks, so checkouts in different folders share their results.

Most of the time goes to headers. So when many files are due, those of a target are first tried
together, and singly only if that fails. The few checks that look only at the main file, such as the
one for unused using-declarations, then wait until a file changes.
"""

import collections
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
MOST_SINGLY, BATCH = 40, 10
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "embank" / "tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def inputs_by_source(build: Path) -> dict[Path, list[Path]]:
    """What Ninja saw each source include."""
    inputs = {}
    for block in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        paths = [Path(os.path.normpath(build / line.strip())) for line in block.splitlines()[1:]]
        if paths:
            inputs[paths[0]] = paths
    return inputs


def passes(build: Path, source: Path) -> bool:
    result = subprocess.run([TIDY, "--quiet", "-p", build, source], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def pass_together(flags: tuple[str, ...], sources: list[Path]) -> bool:
    options = [
        f"--config-file={ROOT}/.clang-tidy",
        f"--header-filter=^{ROOT}/(bench|src|storage|tests)/",
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as batch:
        batch.writelines(f'#include "{source}"  // NOLINT\n' for source in sources)
        batch.flush()
        command = [TIDY, *options, batch.name, "--", *flags]
        return subprocess.run(command, capture_output=True).returncode == 0


def check(build: Path, flags: tuple[str, ...], marks: dict[Path, Path]) -> bool:
    """Leaves the mark of each source that passes."""
    together = len(marks) > 1 and pass_together(flags, list(marks))
    for source, mark in marks.items():
        if together or passes(build, source):
            mark.touch()
    return all(mark.exists() for mark in marks.values())


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    CACHE.mkdir(parents=True, exist_ok=True)
    inputs = inputs_by_source(build)
    version = output_of(TIDY, "--version").splitlines()[0]
    settings = digest_of(ROOT / ".clang-tidy")
    pending = collections.defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.is_relative_to(build):
            continue
        key = hashlib.sha256((version + entry["command"].replace(str(ROOT), "")).encode())
        key.update(settings + b"".join(map(digest_of, inputs[source])))
        if not (passed := CACHE / key.hexdigest()).exists():
            words = shlex.split(entry["command"])
            pending[tuple(words[1 : words.index("-o")])].append((source, passed))
    count = sum(map(len, pending.values()))
    print(f"{count} files to check", flush=True)
    size = BATCH if count > MOST_SINGLY else 1
    batches = [
        (flags, dict(files[first : first + size]))
        for flags, files in pending.items()
        for first in range(0, len(files), size)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda batch: check(build, *batch), batches))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
