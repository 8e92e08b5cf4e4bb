"""The ARM systems that we name, laid out on this machine from Debian's and PyPI's packages.

Nothing here runs an ARM program, and so nothing needs binfmt or a chroot. It asks the configured
package indexes, which is why pytest collects nothing in this folder.
"""

import atexit
import py_compile
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "arm"
UV = Path(sys.executable).with_name("uv")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OLDER_RUNTIME = ("tflite-runtime==2.14.0", "numpy<2")
AGENT = "import sys\nfrom edgefed_agent.cli import main\nsys.exit(main())\n"


@dataclass(frozen=True)
class System:
    name: str
    suite: str
    architecture: str
    cpu: str
    glibc: int
    python: str
    runtime: str
    packages: tuple[str, ...] = ("python3", "libstdc++6")

    @property
    def folder(self):
        return BUILD / self.name

    @property
    def root(self):
        return self.folder / "root"


_ARMV7 = ("python3-numpy", "python3-psutil", "libpython3.11-dev", "libstdc++6", "libatomic1")
SYSTEMS = {
    system.name: system
    for system in (
        System("pi-os-12", "bookworm", "arm64", "cortex-a53", 36, "3.11", "ai-edge-litert"),
        System("pi-os-13", "trixie", "arm64", "cortex-a76", 41, "3.13", "ai-edge-litert"),
        System("armv7", "bookworm", "armhf", "cortex-a7", 36, "3.11", "tflite-runtime", _ARMV7),
        System(
            *("glibc-2.31", "bullseye", "arm64", "cortex-a57", 31, "3.11", "tflite-runtime"),
            packages=("libc6", "libstdc++6"),
        ),
    )
}


def run(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, line))}\nfailed:\n{done.stdout}{done.stderr}")
    return done.stdout


def make_root(system):
    """Debian's packages, unpacked. It is kept for the next time."""
    stamp = system.folder / "system.txt"
    if stamp.exists() and stamp.read_text() == repr(system):
        return
    shutil.rmtree(system.folder, ignore_errors=True)
    system.folder.mkdir(parents=True)
    listing = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    mirror = run(*listing).partition("\n")[0] or sys.exit("run `apt-get update` on Debian first")
    run(
        *("mmdebstrap", "--variant=extract", "--skip=check/qemu", f"--arch={system.architecture}"),
        *(f"--include={','.join(system.packages)}", system.suite, system.root, mirror),
    )
    if not (system.root / "lib").exists():  # From Debian 13 on, base-files makes this link.
        (system.root / "lib").symlink_to("usr/lib")
    if not (system.root / f"usr/bin/python{system.python}").exists():
        _supply_python(system)
    stamp.write_text(repr(system))


def _supply_python(system):
    """JetPack has none that is new enough, so install.sh brings one, as this does."""
    prefix = system.root / "opt/python"
    run(
        *("micromamba", "create", "--yes", "--prefix", prefix, "--platform", "linux-aarch64"),
        *("--override-channels", "--channel", "conda-forge", f"python={system.python}"),
    )
    for library in (*prefix.glob("lib/libstdc++*"), *prefix.glob("lib/libgcc_s*")):
        library.unlink()  # A runtime must make do with the system's.


def python_of(system):
    found = (system.root / home / f"bin/python{system.python}" for home in ("opt/python", "usr"))
    return next(path for path in found if path.exists())


def make_environment(system, venv, home):
    """What install.sh would leave in `venv`, for the Python in `home`, but for bin/python."""
    shutil.rmtree(venv, ignore_errors=True)
    (venv / "bin").mkdir(parents=True)
    shared = str(system.architecture == "armhf").lower()
    (venv / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = {shared}\n")
    site = venv / f"lib/python{system.python}/site-packages"
    install = (UV, "pip", "install", "--target", site, "--python-version", system.python)
    install += ("--python", sys.executable, "--link-mode", "copy", "--only-binary", ":all:")
    if system.architecture == "armhf":
        run(*install, "--no-deps", wheel())
        shutil.copytree(_armv7_packages(system), site, dirs_exist_ok=True)
    else:
        platform = f"aarch64-manylinux_2_{min(system.glibc, 40)}"
        older = system.runtime == "tflite-runtime"
        # There, LiteRT is installed too, as pip would have it, and must be passed over.
        run(*install, "--python-platform", platform, wheel(), *OLDER_RUNTIME[1:] * older)
        if older:
            any_glibc = ("--python-platform", "aarch64-manylinux_2_34")
            run(*install, *any_glibc, "--no-deps", OLDER_RUNTIME[0])
    _compile(system, site)
    return site


@cache
def wheel():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    run(UV, "build", "--python", sys.executable, "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def requirements(machine):
    """Those of a plain install. pip would evaluate their markers for this machine."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        marker, requirement.marker = requirement.marker, None
        if not marker or marker.evaluate({"platform_machine": machine}):
            yield requirement


def platforms(machine, glibc):
    tags = (f"manylinux_2_{minor}_{machine}" for minor in range(17, glibc + 1))
    return [f"--platform={tag}" for tag in (f"manylinux2014_{machine}", *tags)]


def _armv7_packages(system):
    """PyPI has no NumPy, psutil or msgspec for it. Debian has two, and the third is one C file."""
    target, lacking = system.folder / "packages", ("numpy", "psutil", "msgspec")
    if target.exists():
        return target
    partial = system.folder / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    wanted = [one for one in requirements("armv7l") if one.name not in lacking]
    install = (*PIP, "install", "--no-compile", "--only-binary=:all:", "--target", partial)
    install += ("--python-version", system.python, *platforms("armv7l", system.glibc))
    run(*install, *(one for one in wanted if one.name != system.runtime))
    run(*install, "--no-deps", *(one for one in wanted if one.name == system.runtime))

    run(*PIP, "download", "--no-deps", "--no-binary=msgspec", "--dest", system.folder, "msgspec")
    with tarfile.open(next(system.folder.glob("msgspec-*.tar.gz"))) as archive:
        archive.extractall(system.folder / "msgspec", filter="data")
    source = next((system.folder / "msgspec").glob("**/msgspec/_core.c"))
    shutil.copytree(source.parent, partial / "msgspec")
    headers = system.root / "usr/include"
    run(
        *("arm-linux-gnueabihf-gcc", "-shared", "-fPIC", f"-I{headers}/python{system.python}"),
        *(f"-idirafter{headers}", source, "-o", partial / "msgspec/_core.so"),
    )
    return partial.rename(target)


@cache
def _modules():
    """Those that the agent's commands load."""
    agent = "edgefed_agent"
    names = (f"{agent}.cli", f"{agent}.main", f"{agent}.doctor", f"{agent}.service", "numpy.random")
    code = f"import sys, {', '.join(names)}; print(*sys.modules)"
    found = run(sys.executable, "-c", code).split()
    return {*found, *(name.replace("numpy._core", "numpy.core") for name in found)}


def _compile(system, site):
    """Bytecode is the same on every processor, and ten times quicker to make on this one."""
    if system.python != "{}.{}".format(*sys.version_info):
        return
    library = python_of(system).parents[1] / "lib"
    for folder in (site, library / f"python{system.python}", library / "python3/dist-packages"):
        for name in _modules():
            stem = folder / name.replace(".", "/")
            for source in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
                if source.is_file():
                    py_compile.compile(source)
