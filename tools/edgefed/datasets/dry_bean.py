"""Finding Dry Bean (Koklu and Ozkan 2020, UCI Machine Learning Repository, CC BY 4.0)."""

import hashlib
import http.client
import io
import logging
import time
import urllib.request
import zipfile
import zlib
from pathlib import Path

from edgefed.datasets.members import UnavailableError
from edgefed_common.files import cache_folder, may_download, write_atomically

log = logging.getLogger(__name__)

URL = "https://archive.ics.uci.edu/static/public/602/dry+bean+dataset.zip"
MEMBER = "DryBeanDataset/Dry_Bean_Dataset.arff"
SHA256 = "b2a4a76a2aedfb8ed415adfc1bfc70b5f202cb00cb72e500766e364c14834014"
SILENCE_TIMEOUT_S = 5.0
DOWNLOAD_TIMEOUT_S = 60.0
_MOST_BYTES = 16 << 20


def find(folder: Path | None) -> Path:
    """The file in the user's folder, or in the cache, where one download puts it."""
    for suffix in ("csv", "arff", "xlsx"):
        if folder and (given := folder / f"Dry_Bean_Dataset.{suffix}").is_file():
            return given
    cached = cache_folder() / "data" / "Dry_Bean_Dataset.arff"
    if cached.is_file() and hashlib.sha256(cached.read_bytes()).hexdigest() == SHA256:
        return cached
    if not may_download():
        raise _unavailable("EDGEFED_OFFLINE forbids downloading it")
    log.info("downloading Dry Bean from %s", URL)
    try:
        with zipfile.ZipFile(_download()) as archive, archive.open(MEMBER) as member:
            content = member.read(_MOST_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise _unavailable(f"the download failed ({getattr(error, 'reason', error)})") from None
    except (zipfile.BadZipFile, KeyError, zlib.error, EOFError):
        raise _unavailable("what was downloaded is not the published archive") from None
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise _unavailable("what was downloaded has the wrong checksum")
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, content)
    except OSError as error:
        raise _unavailable(f"it cannot be saved in {cached.parent} ({error.strerror})") from None
    return cached


def _download() -> io.BytesIO:
    deadline = time.monotonic() + DOWNLOAD_TIMEOUT_S
    archive = io.BytesIO()
    with urllib.request.urlopen(URL, timeout=SILENCE_TIMEOUT_S) as response:
        while archive.tell() < _MOST_BYTES and (block := response.read1(1 << 16)):
            archive.write(block)
            if time.monotonic() > deadline:
                raise TimeoutError(f"not done after {DOWNLOAD_TIMEOUT_S:g} s")
    return archive


def _unavailable(cause: str) -> UnavailableError:
    return UnavailableError(
        f"Dry Bean is not on this machine, and {cause}; put Dry_Bean_Dataset.arff from {URL} "
        "in a folder dry-bean/, and set EDGEFED_DATA to the folder above that"
    )
