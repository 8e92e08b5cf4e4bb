"""The public streams, laid out as a user would for their published splits."""

import csv
import gzip
import tarfile

import numpy as np
import pandas as pd


def wisdm_raw(data, folder):
    """Users 1600 to 1623 train, a file each, and 1624 to 1629 test."""
    for path in sorted((data / "wisdm-raw").glob("**/*.gz")):
        lines = gzip.decompress(path.read_bytes()).decode().splitlines()[:14_400]
        user = int(lines[0].partition(",")[0])
        side = folder / ("train" if user < 1624 else "test")
        side.mkdir(parents=True, exist_ok=True)
        rows = (line.rstrip(";").partition(",")[2] for line in lines)
        (side / f"{user}.csv").write_text("\n".join(["activity,x,y,z", *rows, ""]))
    return {"data": folder / "train", "test_data": folder / "test", "partition": "file"} | {
        "label": "activity",
        "sample_rate": 20,
        "window": 128,
    }


def spoken_digits(data, folder):
    """A folder for each speaker. Takes 0 to 4 test."""
    with tarfile.open(data / "spoken-digits/recordings.tar.gz") as archive:
        for member in archive:
            if member.name.endswith(".wav"):
                name = member.name.rpartition("/")[2]
                _, speaker, take = name.removesuffix(".wav").split("_")
                side = folder / ("test" if int(take) < 5 else f"train/{speaker}")
                side.mkdir(parents=True, exist_ok=True)
                (side / name).write_bytes(archive.extractfile(member).read())
    return {"data": folder / "train", "test_data": folder / "test", "partition": "folder"} | {
        "label_pattern": r"^\d",
        "window": 8000,
    }


def cmapss(data, folder):
    """A unit's device is its number modulo 10. The test is the last window of each test unit."""
    names = ["unit", "cycle", *(f"setting{n}" for n in range(3)), *(f"s{n}" for n in range(21))]

    def read(name):
        return pd.read_csv(next(data.glob(f"cmapss/**/{name}*")), sep=r"\s+", header=None)

    train, test = (read(f"{side}_FD001").set_axis(names, axis=1) for side in ("train", "test"))
    train["life"] = (train.groupby("unit").cycle.transform("max") - train.cycle).clip(upper=125)
    (folder / "train").mkdir(parents=True)
    for device, rows in train.groupby(train.unit % 10):
        rows.to_csv(folder / f"train/device-{device}.csv", index=False)
    test = test.groupby("unit").tail(30)
    test["life"] = read("RUL_FD001")[0].clip(upper=125).to_numpy()[test.unit - 1]
    test.to_csv(folder / "test.csv", index=False)
    return {"data": folder / "train", "test_data": folder / "test.csv", "partition": "file"} | {
        "task": "regression",
        "label": "life",
        "series": "unit",
        "window": 30,
    }


def air_quality(data, folder):
    """2004 trains, in five consecutive blocks, and 2005 tests."""
    text = gzip.decompress(next(data.glob("air-quality/*.gz")).read_bytes()).decode()
    header, *rows = (row[:15] for row in csv.reader(text.splitlines(), delimiter=";"))
    frame = pd.DataFrame(
        [row for row in rows if len(row) == 15 and row[0].strip(",")], columns=header
    )
    columns = [*(name for name in header if name.startswith("PT08")), "T", "RH", "AH", "CO(GT)"]
    values = frame[columns].apply(lambda cells: cells.str.replace(",", ".").astype(float))
    values = values[(values != -200).all(axis=1)]
    later = frame.Date[values.index].str.endswith("2005")
    (folder / "train").mkdir(parents=True)
    for block, own in enumerate(np.array_split(values[~later].index, 5)):
        values.loc[own].to_csv(folder / f"train/block-{block}.csv", index=False)
    values[later].to_csv(folder / "test.csv", index=False)
    assert ((~later).sum(), later.sum()) == (5332, 2012)
    return {"data": folder / "train", "test_data": folder / "test.csv", "partition": "file"} | {
        "task": "regression",
        "label": "CO(GT)",
    }


def skab(data, folder):
    """Each file is a device, whose first 400 rows are its normal ones."""
    paths = sorted(p for p in data.glob("skab/**/*.gz") if "anomaly-free" not in str(p))
    frames = {f"{p.parent.name}-{p.name.partition('.')[0]}": pd.read_csv(p, sep=";") for p in paths}
    sides = {name: (frame[:400], frame[400:]) for name, frame in frames.items()}
    return _devices(sides, ["anomaly", "changepoint"], folder)


def smd(data, folder):
    names = sorted(path.name for path in data.glob("smd/train/*.gz"))
    sides = {
        name.partition(".")[0]: [
            pd.read_csv(data / "smd" / side / name) for side in ("train", "test")
        ]
        for name in names
    }
    return _devices(sides, ["anomaly"], folder)


def _devices(sides, labels, folder):
    """train/ and test/ have no labels. truth/ has those of the test rows."""
    for side in ("train", "test", "truth"):
        (folder / side).mkdir(parents=True)
    for name, (train, test) in sides.items():
        for side, rows in (("train", train), ("test", test)):
            rows.drop(columns=labels, errors="ignore").to_csv(
                folder / side / f"{name}.csv", index=False
            )
        np.save(folder / "truth" / name, test.anomaly.to_numpy() > 0)
    return {"data": folder / "train", "partition": "file", "task": "anomaly", "no_label": True}
