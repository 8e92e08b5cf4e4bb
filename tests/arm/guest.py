"""A whole 512 MB arm64 system with systemd, in which the agent's real unit trains and recovers.

    .ci/check-guest

It needs root, to lay out the disk. The guest's network reaches one port of this machine's loopback,
which is this program's own server, and nothing else.
"""

import os
import re
import selectors
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgefed.local.fleet import LocalFleet, wait_until
from edgefed.local.sensor_logs import SensorLog
from edgefed_server.events import RoundDone
from edgefed_server.fleet import enrolment
from tests.arm.systems import AGENT, System, make_environment, make_root, run
from tests.fleet.runs import submit, table, train

PACKAGES = ("python3", "libstdc++6", "systemd", "busybox-static", "linux-image-cloud-arm64")
GUEST = System("guest", "bookworm", "arm64", "cortex-a53", 36, "3.11", "ai-edge-litert", PACKAGES)
MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "virtio_rng", "ext4")
SERVER = "10.0.2.100:8443"
UNIT = "edgefed-agent"
PATIENCE_S = 600

INIT = """#!/busybox sh
/busybox mount -t devtmpfs none /dev
for module in /*.ko; do /busybox insmod "$module"; done
/busybox ip link set eth0 up
/busybox ip address add 10.0.2.15/24 dev eth0
/busybox mount -t ext4 /dev/vda /new
exec /busybox switch_root /new /lib/systemd/systemd
"""
# No package's script has run, so these stand for what those would have made.
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\npi:x:1000:1000::/:/bin/sh\n",
    "etc/group": "root:x:0:\npi:x:1000:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/systemd/system/multi-user.target.wants/shell.service": None,
    "etc/systemd/system/shell.service": """[Service]
ExecStart=/bin/busybox sh /etc/console.sh
StandardInput=tty
StandardOutput=tty
TTYPath=/dev/ttyAMA0
""",
    "etc/console.sh": 'busybox stty -echo; echo READY; while read -r line; do eval "$line"; done',
    "opt/edgefed/venv/bin/edgefed-agent": f"#!/opt/edgefed/venv/bin/python\n{AGENT}",
}
MASKED = ("getty.target", "systemd-udevd.service", "systemd-udev-trigger.service")


def make_disk(folder):
    """The environment is laid out from here: install.sh would take the guest nine minutes."""
    make_root(GUEST)
    root, venv = folder / "root", folder / "root/opt/edgefed/venv"
    make_environment(GUEST, GUEST.folder / "venv", "/usr/bin")
    run("cp", "--archive", GUEST.root, root)  # shutil would read its device nodes.
    shutil.copytree(GUEST.folder / "venv", venv)
    (root / "bin/sh").symlink_to("busybox")
    (venv / "bin/python").symlink_to("/usr/bin/python3.11")
    for name, content in FILES.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(f"../{path.name}") if content is None else path.write_text(content)
    (venv / "bin/edgefed-agent").chmod(0o755)
    for name in MASKED:
        (root / "etc/systemd/system" / name).symlink_to("/dev/null")
    for name in ("dev", "proc", "root", "run", "srv", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True, exist_ok=True)
    run("systemd-sysusers", f"--root={root}")
    # A private /var/tmp would hide this from the service.
    SensorLog(root / "var/tmp/log.csv", 0, 1000)
    (root / "srv/log.csv").symlink_to("/var/tmp/log.csv")
    run("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "1G")


def make_initrd(folder):
    (version,) = (path.name for path in GUEST.root.glob("lib/modules/*"))
    run("depmod", "-b", GUEST.root, version)
    needed = run("modprobe", "-a", "-d", GUEST.root, "-S", version, "--show-depends", *MODULES)
    for name in ("dev", "new"):
        (folder / "initrd" / name).mkdir(parents=True)
    for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", needed))):
        shutil.copy(module, folder / f"initrd/{number:02}.ko")
    shutil.copy(GUEST.root / "bin/busybox", folder / "initrd")
    (folder / "initrd/init").write_text(INIT)
    (folder / "initrd/init").chmod(0o755)
    names = "\n".join(path.name for path in (folder / "initrd").iterdir())
    run(
        "cpio", "-o", "-H", "newc", "-O", folder / "initrd.cpio", input=names, cwd=folder / "initrd"
    )


class Guest:
    """Entering it switches the power on, and leaving it cuts the power."""

    def __init__(self, folder, port):
        forward = f"guestfwd=tcp:{SERVER}-cmd:nc -N 127.0.0.1 {port}"
        self.line = [
            *("qemu-system-aarch64", "-M", "virt", "-cpu", GUEST.cpu, "-m", "512"),
            *("-nodefaults", "-display", "none", "-serial", "stdio"),
            *(
                "-kernel",
                next(GUEST.root.glob("boot/vmlinuz-*")),
                "-initrd",
                folder / "initrd.cpio",
            ),
            *("-append", "console=ttyAMA0 quiet loglevel=0 systemd.unit=multi-user.target"),
            *(
                "-drive",
                f"file={folder / 'disk'},format=raw,if=virtio",
                "-device",
                "virtio-rng-pci",
            ),
            *("-netdev", f"user,id=net,restrict=on,{forward}"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        ]

    def __enter__(self):
        self.qemu = subprocess.Popen(self.line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            self._read_until("READY")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        with self.qemu:
            self.qemu.kill()

    def shell(self, command):
        self.qemu.stdin.write(f"({command}) </dev/null 2>&1; echo STATUS $?.\n".encode())
        self.qemu.stdin.flush()
        output, status = self._read_until(r"STATUS (\d+)\.")
        assert status[1] == "0", f"{command}\nfailed:\n{output}"
        return output.strip()

    def unit(self, name):
        return self.shell(f"systemctl show --no-pager --value -p {name} {UNIT}")

    def _read_until(self, pattern):
        text = ""
        with selectors.DefaultSelector() as selector:
            selector.register(self.qemu.stdout, selectors.EVENT_READ)
            while not (found := re.search(pattern, text)):
                piece = selector.select(PATIENCE_S) and os.read(self.qemu.stdout.fileno(), 4096)
                assert piece, f"the guest has gone or fallen silent:\n{text}"
                text += piece.decode(errors="replace").replace("\r", "")
        return text[: found.start()], found


def main():
    if os.geteuid():
        sys.exit("this needs root, to lay out the guest's disk")
    os.umask(0o022)
    started = time.monotonic()

    def say(text):
        print(f"{time.monotonic() - started:4.0f} s  {text}", flush=True)

    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch)) as fleet:
        make_disk(fleet.folder)
        make_initrd(fleet.folder)
        say("The disk is ready")
        put_through_its_paces(Guest(fleet.folder, fleet.state.config.fleet_port), fleet, say)
    say(f"All is well, after {sum(os.times()[:4]):.0f} CPU s")


def put_through_its_paces(guest, fleet, say):
    program = "/opt/edgefed/venv/bin/edgefed-agent"
    patient = {"min_clients": 1, "round_timeout_s": PATIENCE_S}

    def rounds_done():
        return sum(isinstance(event, RoundDone) for event in fleet.admin.status().events)

    def wait_for_a_round():
        before = rounds_done()
        wait_until(lambda: rounds_done() > before + 1, "a round", PATIENCE_S, poll_s=1)

    with guest:
        say(f"It has booted, with {guest.shell('busybox head -1 /proc/meminfo').split()[1]} kB")
        token = enrolment.invite(fleet.state, "pi", PATIENCE_S).text()
        guest.shell(f"HOME=/root {program} join {token} --data /srv/log.csv --address {SERVER}")
        guest.shell(f"HOME=/root {program} install-service")
        first = train(fleet, fleet.folder / "first", "pump", **patient)
        assert first.published == 1 and first.accuracy > 0.9, first
        used, most = (int(guest.unit(name)) / 1e6 for name in ("MemoryCurrent", "MemoryMax"))
        say(f"The unit has trained to {first.accuracy:.1%}, in {used:.0f} of its {most:.0f} MB")

        endless = submit(fleet, fleet.folder / "endless", rounds=10**6, **patient)
        wait_until(lambda: (fleet.folder / "endless/metrics.csv").exists(), "a start", PATIENCE_S)
        wait_for_a_round()
        guest.shell(f"kill -9 {guest.unit('MainPID')}")
        wait_for_a_round()
        assert guest.unit("NRestarts") == "1"
        say("After kill -9, it has come back into the same training session")
    with guest:
        wait_for_a_round()
        fleet.admin.stop()
        fleet.admin.follow(endless)
        # Lost training is asked for again. A lost score is not, so each failure may cost one.
        rows = table(endless.folder, "clients.csv")
        assert [row["status"] for row in rows] == ["evaluated"] + ["trained"] * len(rows[1:]), rows
        assert sum(bool(row["reason"]) for row in rows) <= 2, rows
        say("After a power cut in the middle of training, it has come back too")

        as_pi = "busybox su pi -c"
        answers = guest.shell(
            f"{as_pi} '{program} predict --name pump /srv/log.csv | busybox wc -l'"
        )
        assert answers.split()[-1] == "1001", answers
        guest.shell(f"! {as_pi} 'busybox cat /var/lib/{UNIT}/agent.json'")
        say("Another account predicts with the live model, and cannot read the credential")

        run(*fleet.command_line("revoke", "pi"))
        wait_until(lambda: guest.unit("SubState") == "failed", "the unit to end", poll_s=1)
        say("Once it is revoked, systemd leaves it stopped")


if __name__ == "__main__":
    main()
