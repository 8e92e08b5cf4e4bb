"""install.sh on staged systems, whose Python and other programs only note how they were called."""

import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.conftest import ROOT

# It runs the script's own question about versions, with a staged version and word size.
PYTHON = """#!/bin/sh
case "$1 $2" in
"-c import struct"*) exec {real} -I -S -c "import struct, sys
sys.version_info = {version}; struct.calcsize = lambda _: {bits} // 8
$2" ;;
"-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/pip" ;;
"-P -m") [ ! -e {log}.broken ] || exit 1 ;;
esac
case "$*" in *tflite-runtime*) rm -f {log}.broken ;; esac
echo "{version} ${{PERSONALITY:-native}} $*" >>{log}
"""


@dataclass
class System:
    folder: Path

    def program(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def python(self, name, version, bits):
        text = PYTHON.format(
            real=sys.executable, version=version, bits=bits, log=self.folder / "log"
        )
        return self.program(name, text)

    def stage(self, machine, bits, version, glibc="2.36"):
        self.program("bin/uname", f"#!/bin/sh\necho {machine}")
        getconf = f'#!/bin/sh\n[ "$1" = LONG_BIT ] && echo {bits} || echo glibc {glibc}'
        self.program("bin/getconf", getconf)
        self.program("bin/linux32", '#!/bin/sh\nPERSONALITY=32-bit exec "$@"')
        self.python("bin/python3", version, bits)
        for name in ("cat", "cp", "dirname", "env", "gzip", "mkdir", "rm", "tar"):
            (self.folder / "bin" / name).symlink_to(shutil.which(name))

    def install(self, *options):
        line = ["/bin/sh", ROOT / "install.sh", "--prefix", self.folder / "my prefix", *options]
        environment = {"PATH": str(self.folder / "bin")}
        return subprocess.run(line, env=environment, capture_output=True, text=True)

    def installs(self):
        return [
            line for line in (self.folder / "log").read_text().splitlines() if "pip install" in line
        ]


@pytest.fixture
def system(tmp_path):
    return System(tmp_path)


def test_a_64_bit_pi_installs_this_clone_with_its_own_python(system):
    system.stage("aarch64", 64, (3, 13))
    assert system.install().returncode == 0
    (line,) = system.installs()
    assert line.startswith("(3, 13) native") and line.endswith(f"--only-binary :all: {ROOT}")


def test_a_32_bit_system_on_a_64_bit_kernel_is_installed_as_32_bit(system):
    system.stage("aarch64", 32, (3, 11))
    assert system.install().returncode == 0
    assert {line[:14] for line in system.installs()} == {"(3, 11) 32-bit"}


@pytest.mark.parametrize(
    "staged", [("aarch64", 64, (3, 6)), ("armv7l", 32, (3, 13)), ("aarch64", 64, (3, 12), "2.31")]
)
def test_python_3_11_is_supplied_once_where_the_systems_does_not_fit(system, staged):
    system.stage(*staged)
    supplied = system.python("supplied", (3, 11), staged[1])
    system.program(
        "bin/uv", f'#!/bin/sh\nmkdir -p "$5/cpython/bin"; cp {supplied} "$5/cpython/bin/python$6"'
    )
    assert "putting 3.11" in system.install().stderr
    again = system.install()
    assert again.returncode == 0 and "putting" not in again.stderr
    assert {line[:7] for line in system.installs()} == {"(3, 11)"}


def test_the_older_runtime_takes_the_place_of_one_that_does_not_train(system):
    system.stage("aarch64", 64, (3, 11), "2.31")
    (system.folder / "log.broken").touch()
    assert system.install().returncode == 0
    _, numpy, runtime = system.installs()
    assert numpy.endswith("numpy<2")
    assert "--platform manylinux_2_34_aarch64" in runtime and "tflite-runtime" in runtime


def test_a_system_that_cannot_train_is_not_called_installed(system):
    system.stage("armv7l", 32, (3, 11))
    (system.folder / "log.broken").touch()
    done = system.install()
    assert done.returncode == 1 and "cannot train" in done.stderr


def test_a_folder_of_wheels_needs_no_network_even_for_python(system):
    system.stage("aarch64", 64, (3, 10))
    wheel = system.program("wheels/edgefed-0.1.0-py3-none-any.whl", "")
    assert "put a standalone cpython-3.11" in system.install("--wheels", wheel.parent).stderr
    with tarfile.open(wheel.with_name("cpython-3.11.9-install_only.tar.gz"), "w:gz") as archive:
        archive.add(system.python("supplied", (3, 11), 64), "python/bin/python3.11")
    assert system.install("--wheels", wheel.parent, "--keras").returncode == 0
    assert system.installs()[0].endswith(f"{wheel}[keras]")
    assert all(f"--no-index --find-links {wheel.parent}" in line for line in system.installs())


@pytest.mark.parametrize(
    ("machine", "options", "cause"),
    [
        ("armv6l", [], "no LiteRT for 32-bit armv6l"),
        ("armv7l", ["--keras"], "needs a 64-bit system"),
        ("armv7l", ["--wheels", "nowhere"], "has no edgefed wheel"),
        ("armv7l", ["--wheels"], "needs a value"),
        ("armv7l", ["--whels"], "no option --whels"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(system, machine, options, cause):
    system.stage(machine, 32, (3, 11))
    done = system.install(*options)
    assert done.returncode != 0 and cause in done.stderr
    assert not (system.folder / "my prefix").exists()


@pytest.mark.programs("shellcheck")
def test_the_scripts_are_plain_posix_shell():
    line = ["shellcheck", "--shell=sh", "install.sh", ".ci/check-wheels"]
    assert subprocess.run(line, cwd=ROOT, capture_output=True, text=True).stdout == ""
