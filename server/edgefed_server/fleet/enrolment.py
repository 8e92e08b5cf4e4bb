"""Invitations and credentials. The store holds only their hashes."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable, Mapping

import msgspec

from edgefed_common.errors import EdgefedError, InputError, suggestion
from edgefed_common.link.frames import Admission, Description
from edgefed_common.link.token import Token
from edgefed_server.state import ServerState
from edgefed_server.store import Store

_INVITE_AGAIN = "get a new token with `edgefed server invite DEVICE`, and join with that"
REVOKED = f"it has been revoked; to let it back in, {_INVITE_AGAIN}"
UNKNOWN = (
    "its credential is unknown: another device has joined under its name, or the server was "
    f"restored from a backup older than this device; {_INVITE_AGAIN}"
)


class NotAdmittedError(EdgefedError):
    """Its text goes to the device."""


class Enrolled(msgspec.Struct, frozen=True):
    name: str
    credential_sha256: bytes
    joined: float
    revoked: bool
    last_seen: float | None
    description: Description


def node_id(name: str) -> int:
    """Flower's number for a device. It follows from the name, so it outlasts any restart."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big") >> 1 | 2


def hashed(secret: str) -> bytes:
    # The secrets are random and long, so there is no guessing for a slow hash to hinder.
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def invite(state: ServerState, name: str, valid_s: float) -> Token:
    """A name has one invitation at a time. A credential holds until a new one replaces it."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise InputError(
            f"a device cannot be called {name!r}: use up to 64 letters, digits, dots, dashes and "
            "underscores, and start with a letter or a digit"
        )
    config = state.config
    token = Token(config.advertise, config.fleet_port, state.fingerprint(), secrets.token_bytes(16))
    with state.store.writing() as database:
        database.execute(
            "REPLACE INTO invitations (device, secret_sha256, expires) VALUES (?, ?, ?)",
            (name, hashed(token.secret.hex()), time.time() + valid_s),
        )
    return token


def redeem(store: Store, secret: str) -> Admission:
    credential = secrets.token_urlsafe(32)
    with store.writing() as database:
        found = database.execute(
            "SELECT * FROM invitations WHERE secret_sha256 = ?", (hashed(secret),)
        ).fetchone()
        if not found:
            raise NotAdmittedError(
                f"the token is unknown: it was replaced, withdrawn or never issued; {_INVITE_AGAIN}"
            )
        if found["used"]:
            raise NotAdmittedError(f"the token has already been used; {_INVITE_AGAIN}")
        if found["expires"] < time.time():
            raise NotAdmittedError(f"the token has expired; {_INVITE_AGAIN}")
        database.execute("UPDATE invitations SET used = 1 WHERE device = ?", (found["device"],))
        database.execute(
            "REPLACE INTO devices (name, credential_sha256, joined) VALUES (?, ?, ?)",
            (found["device"], hashed(credential), time.time()),
        )
    return Admission(found["device"], credential)


def admit(store: Store, credential: str) -> str:
    """The name of the device that holds this credential."""
    with store.reading() as database:
        found = database.execute(
            "SELECT name, revoked FROM devices WHERE credential_sha256 = ?", (hashed(credential),)
        ).fetchone()
    if not found:
        store.check()  # A refused agent ends, so it must not be refused for the store's damage.
    if not found or found["revoked"]:
        raise NotAdmittedError(REVOKED if found else UNKNOWN)
    return str(found["name"])


def revoke(store: Store, name: str) -> None:
    """End a device's credential, and any invitation that it has not used."""
    with store.writing() as database:
        database.execute("UPDATE devices SET revoked = 1 WHERE name = ?", (name,))
        database.execute("DELETE FROM invitations WHERE device = ? AND NOT used", (name,))
        if not database.total_changes:
            known = [row["name"] for row in database.execute("SELECT name FROM devices")]
            raise InputError(f"no device {name!r}{suggestion(name, known)}")


def check_joined(store: Store, names: Iterable[str]) -> None:
    known = [device.name for device in enrolled(store) if not device.revoked]
    for name in sorted({*names} - {*known}):
        hint = suggestion(name, known) or "; `edgefed server devices` lists them"
        raise InputError(f"no device {name!r} has joined{hint}")


def enrolled(store: Store) -> list[Enrolled]:
    with store.reading() as database:
        rows = database.execute("SELECT * FROM devices ORDER BY name").fetchall()
    return [
        Enrolled(
            row["name"],
            row["credential_sha256"],
            row["joined"],
            bool(row["revoked"]),
            row["last_seen"],
            store.decode(row["description"] or "{}", Description),
        )
        for row in rows
    ]


def record_sightings(store: Store, sightings: Mapping[str, tuple[float, Description]]) -> None:
    with store.writing() as database:
        database.executemany(
            "UPDATE devices SET last_seen = ?, description = ? WHERE name = ?",
            [
                (seen, msgspec.json.encode(description).decode(), name)
                for name, (seen, description) in sightings.items()
            ],
        )
