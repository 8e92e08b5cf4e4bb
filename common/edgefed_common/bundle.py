"""The signed file that carries a model to a microcontroller. docs/bundle.md gives its bytes."""

import struct

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from edgefed_common.errors import InputError

FORMAT_VERSION = 1
MODEL_ALIGNMENT = 16
SIGNATURE_BYTES = 64

_MAGIC = b"EFMB"
_HEADER = struct.Struct("<4sIII32s8s8Ififi")
_ECDSA = ec.ECDSA(hashes.SHA256())


class Quantization(msgspec.Struct, frozen=True):
    """A real value is `scale * (level - zero_point)`."""

    scale: float
    zero_point: int


class Bundle(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: int
    features: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    steps: int
    """How many values of each feature make one input: 1 for a table."""
    labels: tuple[str, ...]
    input: Quantization
    output: Quantization
    arena_bytes: int
    tests: tuple[tuple[bytes, bytes], ...]
    """Inputs and their outputs, as int8."""
    tolerance: int
    """How many levels an output may be off, on an engine that rounds in another way."""
    model: bytes


def public_point(key: ec.EllipticCurvePublicKey) -> bytes:
    """The 65 bytes of a key that a device holds."""
    return key.public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
    )


def encode_bundle(bundle: Bundle, key: ec.EllipticCurvePrivateKey) -> bytes:
    names = b"".join(name.encode() + b"\0" for name in bundle.features + bundle.labels)
    body = struct.pack(f"<{2 * len(bundle.features)}f", *bundle.mean, *bundle.scale)
    body += names + b"".join(given + expected for given, expected in bundle.tests)
    body += bytes(-(_HEADER.size + len(body)) % MODEL_ALIGNMENT) + bundle.model
    header = _HEADER.pack(
        _MAGIC,
        FORMAT_VERSION,
        _HEADER.size + len(body) + SIGNATURE_BYTES,
        bundle.version,
        bundle.name.encode(),
        public_point(key.public_key())[1:9],
        bundle.arena_bytes,
        len(bundle.features),
        bundle.steps,
        len(bundle.labels),
        len(bundle.tests),
        bundle.tolerance,
        len(names),
        len(bundle.model),
        *msgspec.structs.astuple(bundle.input),
        *msgspec.structs.astuple(bundle.output),
    )
    r, s = utils.decode_dss_signature(key.sign(header + body, _ECDSA))
    return header + body + r.to_bytes(32) + s.to_bytes(32)


def decode_bundle(content: bytes, key: ec.EllipticCurvePublicKey) -> Bundle:
    """Read a bundle that `key` signed."""
    if len(content) < _HEADER.size + SIGNATURE_BYTES or not content.startswith(_MAGIC):
        raise InputError("this is not a bundle")
    _, format_version, _, version, name, _, *numbers = _HEADER.unpack_from(content)
    if format_version != FORMAT_VERSION:
        raise InputError(f"this bundle has format {format_version}; upgrade edgefed to read it")
    signed = content[:-SIGNATURE_BYTES]
    r, s = int.from_bytes(content[-64:-32]), int.from_bytes(content[-32:])
    try:
        key.verify(utils.encode_dss_signature(r, s), signed, _ECDSA)
    except InvalidSignature:
        raise InputError("this bundle is damaged, or was signed with another key") from None

    arena_bytes, features, steps, labels, tests, tolerance, names_bytes, model_bytes = numbers[:8]
    scaling = struct.unpack_from(f"<{2 * features}f", signed, _HEADER.size)
    names_at = _HEADER.size + 8 * features
    tests_at = names_at + names_bytes
    names = signed[names_at : tests_at - 1].decode().split("\0")
    test = struct.Struct(f"{features * steps}s{labels}s")
    return Bundle(
        name=name.rstrip(b"\0").decode(),
        version=version,
        features=tuple(names[:features]),
        mean=scaling[:features],
        scale=scaling[features:],
        steps=steps,
        labels=tuple(names[features:]),
        input=Quantization(*numbers[8:10]),
        output=Quantization(*numbers[10:]),
        arena_bytes=arena_bytes,
        tests=tuple(test.iter_unpack(signed[tests_at : tests_at + tests * test.size])),
        tolerance=tolerance,
        model=signed[len(signed) - model_bytes :],
    )
