"""Includes point down the table of folders in docs/architecture.md, and the engine takes time,
threads and chance only from the seam that the simulator controls."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = re.findall(
    r"^\| `((?:src|storage)/\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
)
SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for top in ("src", "storage")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".h", ".cc")
}

# The seam itself, and the programs that run on the users' side.
OUTSIDE_THE_ENGINE = {"storage/base", "src/cli", "src/client", "src/formats"}
BYPASSES = re.compile(
    r"""\b(?:
      absl::(?:Now|GetCurrentTimeNanos|SleepFor)
    | \w+_clock::now | std::this_thread
    | (?<![.>:])(?:std::|::)?(?:time|clock)\((?:nullptr|NULL|0|&)
    | (?:clock_gettime|gettimeofday|sleep|usleep|nanosleep|clock_nanosleep|sched_yield)(?=\()
    | std::(?:j?thread|async|future|promise|latch|barrier|\w*semaphore) | pthread_create
    | std::(?:\w*mutex|condition_variable\w*|call_once)
    | absl::(?:\w*Mutex\w*|CondVar|Notification|BlockingCounter|Barrier|call_once)
    | std::random_device | absl::\w*BitGen | (?:s?rand|s?random|drand48|getrandom|getentropy)(?=\()
    | RAND_bytes
    )\b""",
    re.VERBOSE,
)


def folder_of(path):
    return "/".join(Path(path).parts[:2])


def includes():
    """Each source file's path, with each header that it names."""
    return [
        (path, header)
        for path, text in SOURCES.items()
        for header in re.findall(r'^#\s*include\s*[<"](.+?)[>"]', text, re.MULTILINE)
    ]


def points_up(path, header):
    below = FOLDERS[FOLDERS.index(folder_of(path)) :]
    return (ROOT / header).is_file() and folder_of(header) not in below


def bypasses_in(text):
    return BYPASSES.findall(re.sub(r'"(?:\\.|[^"\\\n])*"|//.*', "", text))


def test_the_table_lists_every_folder():
    assert {folder_of(path) for path in SOURCES} == set(FOLDERS)


def test_includes_point_down():
    assert points_up("storage/drive/drive.cc", "storage/journal/journal.h")
    assert points_up("src/store/maintenance/healer.cc", "src/cluster/etcd/etcd_client.h")
    assert points_up("src/cli/main.cc", "tests/support/rot.h")
    assert [f"{path} includes {name}" for path, name in includes() if points_up(path, name)] == []


def test_grpc_is_seen_from_the_folder_of_its_channels_upward_only():
    below = FOLDERS[FOLDERS.index("src/transport") + 1 :]
    assert {"src/store", "src/shard", "src/table", "storage/base"} <= set(below)
    seen = [
        f"{path} includes {header}"
        for path, header in includes()
        if folder_of(path) in below and "grpc" in header
    ]
    assert seen == []


def test_the_engine_takes_time_threads_and_chance_from_the_seam():
    found = [
        f"{path} uses {name}"
        for path, text in SOURCES.items()
        if folder_of(path) not in OUTSIDE_THE_ENGINE
        for name in bypasses_in(text)
    ]
    assert found == []


@pytest.mark.parametrize(
    "code",
    [
        "const absl::Time start = absl::Now();",
        "auto now = std::chrono::steady_clock::now();",
        "time(nullptr)",
        "clock_gettime(CLOCK_MONOTONIC, &now);",
        "absl::SleepFor(pause);",
        "usleep(10);",
        "std::this_thread::yield();",
        "std::jthread worker(Run);",
        "std::async(Run);",
        "std::shared_mutex mu_;",
        "absl::ReaderMutexLock lock(&mu_);",
        "absl::Notification done;",
        "absl::InsecureBitGen bits;",
        "std::mt19937 bits(std::random_device{}());",
        "int roll = rand() % 6;",
    ],
)
def test_a_bypass_of_the_seam_is_recognised(code):
    assert bypasses_in(code)
    assert not bypasses_in(f'// {code}\nLog("{code}");')


def test_every_planted_bug_still_has_its_place():
    plants = runpy.run_path(str(ROOT / "tools/plant_bugs.py"))["PLANTS"]
    places = {name: SOURCES[Path(plant.path)].count(plant.right) for name, plant in plants.items()}
    assert places == dict.fromkeys(plants, 1)
