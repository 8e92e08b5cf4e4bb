"""The signed file that carries a model to a microcontroller. docs/bundle.md gives its bytes."""

import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum
from itertools import accumulate, cycle, islice, pairwise
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from edgefed_common.errors import InputError

FORMATS = (1, 2)
ALIGNMENT = 16
SIGNATURE_BYTES = 64
PACKED_MAGIC = b"EFP1"
"""What a packed model begins with."""

_MAGIC = b"EFMB"
_HEADER = struct.Struct("<4sIII32s8sI")
"""What all formats begin with."""
_COUNTS = struct.Struct("<7I")
_QUANTIZATIONS = struct.Struct("<fifi")
_ECDSA = ec.ECDSA(hashes.SHA256())


class Section(IntEnum):
    """The kinds of section in format 2."""

    FEATURES = 0
    MARKERS = 1
    CATEGORIES = 2
    FOLDS = 3
    SCALING = 4
    NETWORK = 5
    LABELS = 6
    TESTS = 7
    WINDOW = 8
    TARGET = 9
    DETECTOR = 10
    SERIES_TESTS = 11
    PACKED_NETWORK = 16
    RANGES = 17


_STAGES = (Section.WINDOW, Section.TARGET, Section.DETECTOR, Section.SERIES_TESTS)


class Quantization(msgspec.Struct, frozen=True):
    """A real value is `scale * (level - zero_point)`."""

    scale: float
    zero_point: int


class Bundle(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    name: str
    version: int
    features: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    """These two run along a step's inputs, of which each category has one."""
    steps: int
    """How many values of each feature make one input: 1 for a table."""
    labels: tuple[str, ...]
    arena_bytes: int

    # An anomaly model has no network, and so none of these.
    input: Quantization = Quantization(1, 0)
    output: Quantization = Quantization(1, 0)
    tests: tuple[tuple[bytes, bytes], ...] = ()
    """Inputs and their outputs, as int8."""
    tolerance: int = 0
    """How many levels an output may be off, on an engine that rounds in another way."""
    model: bytes = b""
    """A `.tflite` file, or in format 2 a packed model."""

    # Format 2 alone has the rest.
    raw_tests: tuple[tuple[float | str, ...], ...] = ()
    """What each test's input was made from: a few steps, which repeat to fill the model's input."""
    markers: tuple[tuple[float, ...], ...] = ()
    categories: tuple[tuple[str, ...], ...] = ()
    """As their keys."""
    folds: tuple[tuple[str, str], ...] = ()
    """Text beyond ASCII that a cell may have, and what a key has in its place."""
    ranges: tuple[tuple[float, float], ...] = ()
    """Each feature's least and greatest raw value that is not suspect."""
    stages: dict[int, bytes] = {}
    """The sections of a window, a target and a detector, and the tests of a series."""


def public_point(key: ec.EllipticCurvePublicKey) -> bytes:
    """The 65 bytes of a key that a device holds."""
    return key.public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
    )


def encode_bundle(bundle: Bundle, key: ec.EllipticCurvePrivateKey) -> bytes:
    body = _flat_body(bundle) if bundle.format == 1 else sectioned_body(sections_of(bundle))
    return sealed(bundle, body, key)


def sealed(bundle: Bundle, body: bytes, key: ec.EllipticCurvePrivateKey) -> bytes:
    """The body between its header and its signature."""
    header = _HEADER.pack(
        _MAGIC,
        bundle.format,
        _HEADER.size + len(body) + SIGNATURE_BYTES,
        bundle.version,
        bundle.name.encode(),
        public_point(key.public_key())[1:9],
        bundle.arena_bytes,
    )
    r, s = utils.decode_dss_signature(key.sign(header + body, _ECDSA))
    return header + body + r.to_bytes(32) + s.to_bytes(32)


def _flat_body(bundle: Bundle) -> bytes:
    names = _texts(bundle.features + bundle.labels)
    counts = (len(bundle.features), bundle.steps, len(bundle.labels), len(bundle.tests))
    body = _COUNTS.pack(*counts, bundle.tolerance, len(names), len(bundle.model))
    body += _quantizations(bundle) + _numbers("f", bundle.mean + bundle.scale) + names
    return _padded(body + b"".join(map(b"".join, bundle.tests))) + bundle.model


def sections_of(bundle: Bundle) -> dict[int, bytes]:
    features, markers, categories = bundle.features, bundle.markers, bundle.categories
    sections: dict[int, bytes] = {
        Section.FEATURES: _numbers("I", (len(features), bundle.steps)) + _texts(features)
    }
    if markers:
        starts = _numbers("I", accumulate(map(len, markers), initial=0))
        sections[Section.MARKERS] = starts + b"".join(_numbers("f", own) for own in markers)
    if categories:
        keys = list(map(_texts, categories))
        inputs = accumulate((len(own) or 1 for own in categories), initial=0)
        offsets = accumulate(map(len, keys), initial=0)
        entries = zip(map(len, categories), inputs, offsets, strict=False)
        sections[Section.CATEGORIES] = b"".join([*(_numbers("I", e) for e in entries), *keys])
    if bundle.folds:
        sections[Section.FOLDS] = b"".join(map(_texts, bundle.folds))
    if bundle.ranges:
        sections[Section.RANGES] = b"".join(_numbers("f", own) for own in bundle.ranges)
    sections[Section.SCALING] = _numbers("f", bundle.mean + bundle.scale)
    if bundle.labels:
        sections[Section.LABELS] = _texts(bundle.labels)
    if bundle.raw_tests:
        steps = len(bundle.raw_tests[0]) // len(features)
        sections[Section.TESTS] = _numbers("I", (len(bundle.tests), steps, bundle.tolerance))
        for raw, (levels, outputs) in zip(bundle.raw_tests, bundle.tests, strict=True):
            sections[Section.TESTS] += raw_values(raw) + levels + outputs
    sections |= bundle.stages
    if bundle.model:
        kind = Section.PACKED_NETWORK if bundle.model.startswith(PACKED_MAGIC) else Section.NETWORK
        sections[kind] = _quantizations(bundle) + bundle.model
    return sections


def raw_values(cells: Iterable[float | str]) -> bytes:
    """As a test holds them."""
    return b"".join(_texts([x]) if isinstance(x, str) else _numbers("f", [x]) for x in cells)


def sectioned_body(sections: Mapping[int, bytes], optional: Iterable[int] = ()) -> bytes:
    """A reader that does not know a section refuses the bundle, unless that one is optional."""
    required = sum(1 << kind for kind in sections.keys() - set(optional))
    table, contents = [required, len(sections)], bytes(8 + 12 * len(sections))
    for kind, content in sections.items():
        contents = _padded(contents)
        table += [kind, _HEADER.size + len(contents), len(content)]
        contents += content
    return _numbers("I", table) + contents[4 * len(table) :]


def _padded(body: bytes) -> bytes:
    return body + bytes(-(_HEADER.size + len(body)) % ALIGNMENT)


def _numbers(kind: str, values: Iterable[float]) -> bytes:
    values = list(values)
    return struct.pack(f"<{len(values)}{kind}", *values)


def _texts(texts: Iterable[str]) -> bytes:
    return b"".join(text.encode() + b"\0" for text in texts)


def _quantizations(bundle: Bundle) -> bytes:
    astuple = msgspec.structs.astuple
    return _QUANTIZATIONS.pack(*astuple(bundle.input), *astuple(bundle.output))


class _Cursor:
    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, 0

    def take(self, count: int | None = None) -> bytes:
        """Without a count, all that is left."""
        taken = self._content[self._at : None if count is None else self._at + count]
        self._at += len(taken)
        return taken

    def numbers(self, kind: str, count: int) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{kind}", self.take(4 * count))

    def texts(self, count: int | None = None) -> tuple[str, ...]:
        end = self._content.index
        count = self._content.count(0, self._at) if count is None else count
        return tuple(self.take(end(0, self._at) + 1 - self._at)[:-1].decode() for _ in range(count))

    def quantizations(self) -> dict[str, Quantization]:
        numbers = _QUANTIZATIONS.unpack(self.take(_QUANTIZATIONS.size))
        return {"input": Quantization(*numbers[:2]), "output": Quantization(*numbers[2:])}


def decode_bundle(content: bytes, key: ec.EllipticCurvePublicKey) -> Bundle:
    """Read a bundle that `key` signed."""
    if len(content) < _HEADER.size + SIGNATURE_BYTES or not content.startswith(_MAGIC):
        raise InputError("this is not a bundle")
    _, format_, _, version, name, _, arena_bytes = _HEADER.unpack_from(content)
    if format_ not in FORMATS:
        raise InputError(f"this bundle has format {format_}; upgrade edgefed to read it")
    signed = content[:-SIGNATURE_BYTES]
    r, s = int.from_bytes(content[-64:-32]), int.from_bytes(content[-32:])
    try:
        key.verify(utils.encode_dss_signature(r, s), signed, _ECDSA)
    except InvalidSignature:
        raise InputError("this bundle is damaged, or was signed with another key") from None
    fields = _read_flat(signed) if format_ == 1 else _read_sections(signed)
    name = name.rstrip(b"\0").decode()
    return Bundle(format=format_, name=name, version=version, arena_bytes=arena_bytes, **fields)


def _read_flat(signed: bytes) -> dict[str, Any]:
    body = _Cursor(signed[_HEADER.size :])
    features, steps, labels, tests, tolerance, _, model_bytes = body.numbers("I", 7)
    return {
        **body.quantizations(),
        "mean": body.numbers("f", features),
        "scale": body.numbers("f", features),
        "features": body.texts(features),
        "labels": body.texts(labels),
        "tests": tuple((body.take(features * steps), body.take(labels)) for _ in range(tests)),
        "steps": steps,
        "tolerance": tolerance,
        "model": signed[len(signed) - model_bytes :],
    }


def _read_sections(signed: bytes) -> dict[str, Any]:
    table = _Cursor(signed[_HEADER.size :])
    required, count = table.numbers("I", 2)
    if required & ~sum(1 << kind for kind in Section):
        raise InputError("this bundle has a section of a later release; upgrade edgefed to read it")
    entries = (table.numbers("I", 3) for _ in range(count))
    sections = {kind: _Cursor(signed[at : at + size]) for kind, at, size in entries}
    features, steps = sections[Section.FEATURES].numbers("I", 2)
    fields: dict[str, Any] = {
        "features": sections[Section.FEATURES].texts(),
        "steps": steps,
        "labels": sections[Section.LABELS].texts() if Section.LABELS in sections else (),
        "stages": {kind: sections[kind].take() for kind in _STAGES if kind in sections},
    }
    if section := sections.get(Section.NETWORK) or sections.get(Section.PACKED_NETWORK):
        fields |= {**section.quantizations(), "model": section.take()}
    if section := sections.get(Section.MARKERS):
        starts = section.numbers("I", features + 1)
        fields["markers"] = tuple(section.numbers("f", b - a) for a, b in pairwise(starts))
    counts = (0,) * features
    if section := sections.get(Section.CATEGORIES):
        counts = section.numbers("I", 3 * features)[::3]
        fields["categories"] = tuple(map(section.texts, counts))
    if section := sections.get(Section.FOLDS):
        texts = section.texts()
        fields["folds"] = tuple(zip(texts[::2], texts[1::2], strict=True))
    if section := sections.get(Section.RANGES):
        fields["ranges"] = tuple(section.numbers("f", 2) for _ in range(features))
    width = sum(count or 1 for count in counts)
    fields |= {name: sections[Section.SCALING].numbers("f", width) for name in ("mean", "scale")}
    if Section.TESTS not in sections:
        return fields

    section, raw_tests, tests = sections[Section.TESTS], [], []
    outputs = len(fields["labels"]) or 1
    test_count, test_steps, fields["tolerance"] = section.numbers("I", 3)
    for _ in range(test_count):
        kinds = islice(cycle(counts), test_steps * features)
        raw = [section.texts(1) if text else section.numbers("f", 1) for text in kinds]
        raw_tests.append(tuple(value for (value,) in raw))
        tests.append((section.take(test_steps * width), section.take(outputs)))
    return fields | {"raw_tests": tuple(raw_tests), "tests": tuple(tests)}
