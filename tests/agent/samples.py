import numpy as np


def write_readings(path, rows=300, modes=("idle", "busy")):
    """Row i has mode i % 2, and its current tells the two apart by twenty deviations."""
    random = np.random.default_rng(0)
    lines = ["current,heat,noise,hum,mode"]
    for row in range(rows):
        cells = random.normal([20 * (row % 2), 40, 0, 5])
        lines.append(",".join([*(f"{cell:.3f}" for cell in cells), modes[row % 2]]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def write_files(folder, **files):
    """A folder of sysfs, whose files each hold one value and a line end."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")
    return folder


def fingerprint(folder):
    """Changes if anything in the folder is written, replaced, added or removed."""
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in paths}
