"""The installed tree, the Debian packages and the wheel, used outside the checkout.

The first two are made from the build folder of EMBANK_BINARY. The wheel has a build of its own,
which finds all its results in ccache. pip fetches the client's dependencies.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tomllib

import embank
from support import BINARY

ROOT = Path(__file__).parents[2]
BUILD = Path(BINARY).resolve().parent
MANUAL = (ROOT / "docs" / "install.md").read_text()
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
UNIT = "usr/lib/systemd/system/embank.service"
CONFIG = "etc/embank/embank.toml"
# Nothing leads a command back to the checkout.
OUTSIDE = {
    name: value for name, value in os.environ.items() if not name.startswith(("EMBANK_", "PYTHON"))
}


def output_of(*command, cwd="/", **variables):
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=OUTSIDE | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def block_of(language, page=MANUAL):
    return re.search(rf"```{language}\n(.*?)```", page, re.S)[1]


def url_of(repository):
    return f"git+file://localhost{repository}"


def install(requirement, folder, **variables):
    """Installs into a new virtual environment, and returns its Python."""
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", f"--python={folder}/bin/python"]
    output_of(*pip, "install", "--no-compile", requirement, **variables)
    return folder / "bin/python"


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debs")
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return {path.name.split("_")[0]: path for path in folder.glob("*.deb")}


@pytest.fixture(scope="module")
def system(debs, tmp_path_factory):
    """The root of a machine that has both packages."""
    folder = tmp_path_factory.mktemp("system")
    for deb in debs.values():
        output_of("dpkg-deb", "-x", deb, folder)
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """What `cmake --install` gives, moved to another place."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", "/first", DESTDIR=str(folder))
    assert os.listdir(folder) == ["first"]
    return (folder / "first").rename(folder / "second")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the checkout as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    listed = output_of("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit = ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]
    for arguments in (["init"], ["add", "."], commit):
        output_of("git", *arguments, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, url_of(repository))
    (path,) = folder.iterdir()
    return path


def test_everything_has_one_version(debs, system, wheel):
    assert output_of(system / "usr/bin/embank", "--version") == f"embank {VERSION}\n"
    assert wheel.name == f"embank-{VERSION}-py3-none-linux_{platform.machine()}.whl"
    versions = {name: output_of("dpkg-deb", "-f", deb, "Version") for name, deb in debs.items()}
    assert versions == dict.fromkeys(["embank", "libembank-dev"], f"{VERSION}\n")


def test_the_packages_hold_the_installed_tree_and_the_service(prefix, system):
    def plain(names):  # Under /usr, Debian has a folder of libraries for each architecture.
        return {re.sub(r"lib/[^/]+-linux-[^/]+/", "lib/", name) for name in names}

    installed = files_in(prefix)
    assert plain(files_in(system)) == {f"usr/{name}" for name in plain(installed)} | {UNIT, CONFIG}
    assert {"bin/embank", "include/embank/client.h", "share/doc/embank/docs/install.md"} < installed
    protos = prefix / "share/embank/proto"
    output_of("protoc", f"-I{protos}", f"-o{os.devnull}", "embank/v1/embank.proto")


def test_the_server_depends_on_the_package_of_each_library(debs, system):
    names = re.compile(r"(?:^|, )([\w.+-]+)").findall
    depends = names(output_of("dpkg-deb", "-f", debs["embank"], "Depends"))
    needed = re.findall(r"NEEDED +(\S+)", output_of("objdump", "-p", system / "usr/bin/embank"))
    assert any(library.startswith("librocksdb") for library in needed)
    found = output_of("dpkg-query", "--search", *(f"*/{library}" for library in needed))
    for library in needed:
        owners = re.findall(rf"(?m)^(\S+): .*/{re.escape(library)}$", found)
        offered = output_of("dpkg-query", "--show", "-f=${Package}, ${Provides}, ", *owners)
        assert set(names(offered)) & set(depends), library


def test_an_upgrade_keeps_the_configuration(debs):
    assert output_of("dpkg-deb", "--info", debs["embank"], "conffiles") == f"/{CONFIG}\n"


def test_systemd_accepts_the_unit_and_finds_it_hardened(system, tmp_path):
    unit = tmp_path / "embank.service"
    unit.write_text((system / UNIT).read_text().replace("=/usr/bin/", f"={system}/usr/bin/"))
    assert output_of("systemd-analyze", "verify", unit) == ""
    output_of("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_service_starts_only_on_a_store_that_was_created_on_purpose(system, tmp_path):
    unit, settings = (system / UNIT).read_text(), (system / CONFIG).read_text()
    defaults = tomllib.loads(settings)
    assert (defaults["listen"], defaults["metrics"]) == ("127.0.0.1:7421", "127.0.0.1:9421")
    data, config = tmp_path / "data", tmp_path / "embank.toml"
    data.mkdir()
    config.write_text(re.sub(r':\d+"', ':0"', settings).replace(defaults["data"], str(data)))

    def command_of(line):
        _, *arguments = shlex.split(line.replace(f"/{CONFIG}", str(config)))
        return [str(system / "usr/bin/embank"), *arguments]

    variables = re.findall(r"(?m)^Environment=(.*)", unit)
    service = ["env", *variables, *command_of(re.search(r"ExecStart=(.*)", unit)[1])]

    def start():
        return embank.Server([*service, "--stop-on-eof"], "127.0.0.1:0", "127.0.0.1:0")

    with pytest.raises(embank.FailedPrecondition, match="there is no store"):
        start()
    assert os.listdir(data) == []

    create = re.search(r"sudo -u embank (.*) </dev/null", MANUAL)
    assert create[0] in settings
    for _ in range(2):  # The second time changes nothing.
        subprocess.run(command_of(create[1]), stdin=subprocess.DEVNULL, check=True)
        with start() as server, embank.connect(server.address) as client:
            table = client.create_table("t", 1)
            table.update([table.size()], [[1]])
            rows = table.size()
            server.kill()
    assert rows == 2


def test_the_wheel_has_the_whole_package_with_its_types(repository, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if name.startswith("embank/")}
    assert names == set(output_of("git", "ls-files", cwd=repository / "python").split())
    assert {"embank/py.typed", "embank/v1/embank_pb2.pyi"} < names


def test_the_wheel_alone_runs_the_first_program_and_the_example(wheel, tmp_path):
    venv = tmp_path / "my venv"
    python = install(f"embank[examples] @ {wheel.as_uri()}", venv)
    loaded = re.findall(r"=> (.*) \(", output_of("ldd", venv / "bin/embank"))
    of_system = {Path(path).name.split(".")[0] for path in loaded if not path.startswith(str(venv))}
    assert "libc" in of_system
    assert of_system <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}

    def run(*command):
        return output_of(*command, cwd=tmp_path, PATH="")

    assert run(venv / "bin/embank", "--version") == f"embank {VERSION}\n"
    run(python, "-c", block_of("python", (ROOT / "README.md").read_text()))
    assert (tmp_path / "store").is_dir()
    printed = run(python, venv / "share/embank/examples/train_ctr.py", "--epochs=1")
    assert float(re.search(r"Epoch 1/1.*AUC ([\d.]+)", printed)[1]) > 0.65


def test_the_client_installs_alone_where_the_server_cannot_be_built(repository, tmp_path):
    python = install(url_of(repository), tmp_path / "venv", CXX="false")
    assert not python.with_name("embank").exists()
    options = {"capture_output": True, "text": True, "cwd": tmp_path, "env": {"PATH": ""}}
    done = subprocess.run([python, "-c", "import embank; embank.serve('store')"], **options)
    assert "pip installs the client alone" in done.stderr
    with embank.serve(tmp_path / "store") as server:
        program = f"import embank; print(embank.connect({server.address!r}).tables())"
        assert output_of(python, "-c", program) == "[]\n"


def test_the_manuals_program_builds_against_the_installed_client(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(block_of("cmake"))
    (tmp_path / "main.cc").write_text(block_of("cpp"))
    output_of("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    commands = output_of("cmake", "--build", "build", "--verbose", cwd=tmp_path)
    assert f"{prefix}/include/embank" in commands
    assert not any(f"{folder}/" in commands for folder in (ROOT, BUILD))
    with embank.serve(tmp_path / "store") as server, embank.connect(server.address) as client:
        client.create_table("users", 2).load([[1.5, -2]], ids=[42])
        assert output_of(tmp_path / "build/lookup", server.address) == "1.5 -2\n"
