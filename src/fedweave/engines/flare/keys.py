"""The private keys of kits and of the root, in files that only their owner can read."""

import os
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fedweave.errors import InputError


def new_key() -> rsa.RSAPrivateKey:
    """FLARE signs with RSA alone."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def pem(key: rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def write_secret(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


def own_key(path: Path) -> rsa.RSAPrivateKey:
    """The key in this file, which is made if need be."""
    if path.exists():
        return read_key(path)
    key = new_key()
    write_secret(path, pem(key))
    return key


def read_key(path: Path) -> rsa.RSAPrivateKey:
    try:
        return parse_key(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path}: is missing or is not the private key that fedweave made") from error


def parse_key(content: bytes, source: Path) -> rsa.RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(content, password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise InputError(f"{source}: is missing or is not the private key that fedweave made")
    return key
