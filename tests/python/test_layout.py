"""Includes point down the table of folders in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = re.findall(
    r"^\| `(src/[\w/]+|storage)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
)


def includes():
    """Each source file's path, with each header that it names."""
    return [
        (path.relative_to(ROOT), header)
        for top in ("src", "storage")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".h", ".cc")
        for header in re.findall(r'^#\s*include\s*[<"](.+?)[>"]', path.read_text(), re.MULTILINE)
    ]


def test_the_table_lists_every_folder():
    assert {str(path.parent) for path, _ in includes()} == set(FOLDERS)


def test_includes_point_down():
    upward = [
        f"{path} includes {header}"
        for path, header in includes()
        if (ROOT / header).is_file()
        and str(Path(header).parent) not in FOLDERS[FOLDERS.index(str(path.parent)) :]
    ]
    assert upward == []


def test_grpc_is_seen_from_the_folder_of_its_channels_upward_only():
    below = FOLDERS[FOLDERS.index("src/access") + 1 :]
    assert {"src/shard", "src/table", "storage"} <= set(below)
    seen = [
        f"{path} includes {header}"
        for path, header in includes()
        if str(path.parent) in below and "grpc" in header
    ]
    assert seen == []
