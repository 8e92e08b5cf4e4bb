"""The secure sum of Bonawitz et al. 2017, figure 4, for a server that follows the protocol.

A device u sends y_u = x_u + PRG(b_u) + sum over its peers v of +-PRG(s_uv). The pairs' masks
cancel in the sum. Afterwards its peers give the server shares of one of its two secrets, never of
both: of b_u if its vector counts, and of the key behind each s_uv if it has dropped out.

A vector is one long little-endian integer, so it may be cut into figures of any width. Each
carries its remainder by a prime, which adds up too, and so shows whether the masks came off.
"""

import hashlib
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from edgefed_common.errors import EdgefedError
from edgefed_common.secure import shamir
from edgefed_common.secure.shamir import SECRET_BYTES, SHARE_BYTES
from edgefed_common.settings import LEAST_SUMMED

KEYS_BYTES = 64
"""Two public keys: one for the letters that carry shares, and one for the masks."""
LETTER_BYTES = 2 * SHARE_BYTES + 16
CHECK_BYTES = 12
_CHECK_PRIME = 2**64 - 59


class SumError(EdgefedError):
    """The protocol cannot go on. Nothing has been revealed, unless this comes from `unmask`."""


def threshold(devices: int) -> int:
    """How many of those that gave keys must stay to the end."""
    return max(LEAST_SUMMED, devices // 2 + 1)


class Circle(NamedTuple):
    """The devices that gave keys. Each is known by its place among them."""

    purpose: bytes
    """What is summed. Devices that were asked different things get masks that do not cancel."""
    keys: Sequence[bytes]

    def context(self) -> bytes:
        return hashlib.sha256(self.purpose + b"".join(self.keys)).digest()


class Contributor:
    """One device's side of one sum. Its methods are called once each, in their order."""

    def __init__(self, purpose: bytes, vector: bytes) -> None:
        self._purpose, self._vector = purpose, vector
        self._letter_key, self._mask_key = X25519PrivateKey.generate(), X25519PrivateKey.generate()
        self._seed = secrets.token_bytes(SECRET_BYTES)
        self._steps_done = 0
        self.keys = b"".join(
            key.public_key().public_bytes_raw() for key in (self._letter_key, self._mask_key)
        )

    def share(self, keys: Sequence[bytes]) -> list[bytes]:
        """A sealed letter for each device, with its shares of this one's two secrets."""
        self._begin(1)
        self._keys, self._threshold = keys, threshold(len(keys))
        self._require(set(keys))
        if self.keys not in keys or len(set(keys)) < len(keys):
            raise SumError("the keys of the sum are repeated, or lack its own")
        self._place, self._context = keys.index(self.keys), Circle(self._purpose, keys).context()
        self._boxes = [
            ChaCha20Poly1305(_agree(self._letter_key, peer[:32], b"letter" + self._context))
            for peer in keys
        ]
        shares = (
            shamir.split(secret, len(keys), self._threshold)
            for secret in (self._seed, self._mask_key.private_bytes_raw())
        )
        return [
            box.encrypt(_nonce(self._place), of_seed + of_key, None)
            for box, of_seed, of_key in zip(self._boxes, *shares, strict=True)
        ]

    def mask(self, letters: Mapping[int, bytes]) -> bytes:
        """The masked vector. `letters` are those written to this device, by their senders."""
        self._begin(2)
        self._require(letters)
        try:
            self._held = {
                peer: self._boxes[peer].decrypt(_nonce(peer), letter, None)
                for peer, letter in letters.items()
            }
        except (InvalidTag, IndexError):
            raise SumError("another device's shares were damaged, or for another sum") from None
        check = int.from_bytes(self._vector, "little") % _CHECK_PRIME
        total = Total(CHECK_BYTES + len(self._vector))
        total.add(check.to_bytes(CHECK_BYTES, "little") + self._vector)
        total.add_mask(self._seed, 1)
        for peer in letters.keys() - {self._place}:
            seed = _agree(self._mask_key, self._keys[peer][32:], b"mask" + self._context)
            total.add_mask(seed, 1 if self._place < peer else -1)
        self._vector = b""
        return total.value()

    def reveal(self, counted: Collection[int]) -> list[bytes]:
        """One share for each device that wrote to this one, in the order of their places."""
        self._begin(3)
        self._require(counted := set(counted))
        if self._place not in counted or not counted <= self._held.keys():
            raise SumError("the sum lacks its own vector, or has one that it holds no shares for")
        return [
            shares[:SHARE_BYTES] if peer in counted else shares[SHARE_BYTES:]
            for peer, shares in sorted(self._held.items())
        ]

    def _begin(self, step: int) -> None:
        if self._steps_done != step - 1:
            raise SumError("it was asked for a step of a sum twice, or out of turn")
        self._steps_done = step

    def _require(self, devices: Collection[object]) -> None:
        if len(devices) < self._threshold:
            self._steps_done = -1
            raise SumError(f"the sum has {len(devices)} of the {self._threshold} devices it needs")


def unmask(
    circle: Circle,
    sharers: Sequence[int],
    masked: Mapping[int, bytes],
    revealed: Mapping[int, Sequence[bytes]],
) -> bytes:
    """The sum of the vectors. `sharers` are the places of those who wrote letters, in order."""
    holders = sorted(revealed)[: threshold(len(circle.keys))]
    found = shamir.join(holders, [*zip(*(revealed[holder] for holder in holders), strict=True)])
    total, context = Total(len(next(iter(masked.values())))), circle.context()
    for place, secret in zip(sharers, found, strict=True):
        if place in masked:
            total.add(masked[place])
            total.add_mask(secret, -1)
            continue
        key = X25519PrivateKey.from_private_bytes(secret)
        for peer in masked:
            seed = _agree(key, circle.keys[peer][32:], b"mask" + context)
            total.add_mask(seed, -1 if peer < place else 1)
    value = total.value()
    check, vector = (
        int.from_bytes(part, "little") for part in (value[:CHECK_BYTES], value[CHECK_BYTES:])
    )
    if check >= len(masked) * _CHECK_PRIME or (vector - check) % _CHECK_PRIME:
        raise SumError("the sum was spoiled by a wrong vector or share, and nobody can tell whose")
    return value[CHECK_BYTES:]


class Total:
    """A sum of integers of `size` bytes, which wraps around. Carries wait until the end."""

    def __init__(self, size: int) -> None:
        self._zeros = bytes(size)
        self._words = np.zeros(size // 4, np.int64)

    def add(self, integer: bytes, sign: int = 1) -> None:
        operation = np.add if sign > 0 else np.subtract
        operation(self._words, np.frombuffer(integer, "<u4"), out=self._words)

    def add_mask(self, seed: bytes, sign: int) -> None:
        self.add(Cipher(ChaCha20(seed, bytes(16)), None).encryptor().update(self._zeros), sign)

    def value(self) -> bytes:
        carries = self._words >> 32
        low, up, down = (
            int.from_bytes(part.astype("<u4").tobytes(), "little")
            for part in (self._words, carries.clip(min=0), -carries.clip(max=0))
        )
        size = len(self._zeros)
        return ((low + (up - down << 32)) & (1 << 8 * size) - 1).to_bytes(size, "little")


def _agree(own: X25519PrivateKey, public: bytes, use: bytes) -> bytes:
    try:
        secret = own.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise SumError("another device's public key is not one") from None
    return HKDF(SHA256(), SECRET_BYTES, None, use).derive(secret)


def _nonce(sender: int) -> bytes:
    """Two devices share a key, and each writes one letter with it."""
    return sender.to_bytes(12, signed=True)
