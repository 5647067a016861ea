"""The Dockerfile's lists of packages, and the manual's. No image is built."""

import re
import subprocess
from pathlib import Path

from support import BINARY

ROOT = Path(__file__).parents[2]


def packages_in(stage):
    """What a stage of the Dockerfile installs."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").split(f" AS {stage}\n")[1]
    return set(re.search(r"--no-install-recommends ([^&\n]*)", text)[1].split())


def test_the_image_is_built_with_the_packages_of_dev():
    listed = re.search(r"^build_packages=\(([^)]*)\)", (ROOT / "dev").read_text(), re.M)[1].split()
    for_tests = {"e2fsprogs", "libboost-context-dev", "libgmock-dev", "libgtest-dev"}
    assert packages_in("build") == set(listed) - for_tests - {"ccache", "python3-venv"}


def test_the_manual_lists_the_same_for_pip():
    manual = (ROOT / "docs/install.md").read_text().replace("\\\n", " ")
    listed = re.search(r"apt install (build-essential.*)", manual)[1].split()
    assert set(listed) == packages_in("build") | {"git"}


def test_the_image_has_the_libraries_of_the_program():
    def output(*command):
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    needed = set(re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "--dynamic", BINARY)))
    base = ["libc6", "libgcc-s1", "libstdc++6"]
    files = output("dpkg-query", "--listfiles", *base, *packages_in("embank")).split()
    assert needed
    assert needed <= {path.rpartition("/")[2] for path in files}
