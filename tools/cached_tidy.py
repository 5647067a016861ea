"""Runs clang-tidy on every C++ file of a finished build, except those that passed as they are.

A pass is remembered under a hash of the file, of every header that it includes, of its compiler
flags and of the checks, so checkouts in different folders share their results.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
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


def check(build: Path, source: Path, passed: Path) -> bool:
    result = subprocess.run([TIDY, "--quiet", "-p", build, source], capture_output=True, text=True)
    if result.returncode == 0:
        passed.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    CACHE.mkdir(parents=True, exist_ok=True)
    inputs = inputs_by_source(build)
    version = output_of(TIDY, "--version").splitlines()[0]
    settings = digest_of(ROOT / ".clang-tidy")
    pending = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.is_relative_to(build):
            continue
        key = hashlib.sha256((version + entry["command"].replace(str(ROOT), "")).encode())
        key.update(settings + b"".join(map(digest_of, inputs[source])))
        if not (passed := CACHE / key.hexdigest()).exists():
            pending[source] = passed
    print(f"{len(pending)} files to check", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(functools.partial(check, build), pending, pending.values()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
