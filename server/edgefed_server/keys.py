"""Making the server's keys and its TLS certificate. All are ECDSA P-256, stored as PEM."""

from datetime import UTC, datetime

from cryptography import exceptions, x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey

UNREADABLE = (
    ValueError,
    TypeError,
    x509.InvalidVersion,
    exceptions.InvalidSignature,
    exceptions.UnsupportedAlgorithm,
)


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def public_pem(key: PublicKey) -> bytes:
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def load_private(pem: bytes) -> PrivateKey:
    """Like the other readers here, it raises one of `UNREADABLE`."""
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, PrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def load_public(pem: bytes) -> PublicKey:
    key = serialization.load_pem_public_key(pem)
    if not isinstance(key, PublicKey):
        raise ValueError("not an elliptic-curve key")
    return key


def new_tls_identity() -> bytes:
    """A key and its certificate. Agents pin the fingerprint, so names and dates play no part."""
    key = new_key()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "edgefed server")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
        .sign(key, hashes.SHA256())
    )
    return private_pem(key) + certificate.public_bytes(serialization.Encoding.PEM)


def fingerprint(tls_identity: bytes) -> bytes:
    """A certificate with one wrong bit would still load, and every agent would refuse it."""
    certificate = x509.load_pem_x509_certificate(tls_identity)
    certificate.verify_directly_issued_by(certificate)
    if load_private(tls_identity).public_key() != certificate.public_key():
        raise ValueError("the key is not the certificate's")
    return certificate.fingerprint(hashes.SHA256())
