"""Paillier encryption: `keys` for single values and how numbers become plaintexts, `bulk` for many at once.

Whoever computes a ciphertext from another role's must pass it through `refresh_all` or `masked` before sending it.
"""

from fedweave.crypto.paillier.bulk import compress, decrypt_all, encrypt_all, histograms, masked, products, refresh_all
from fedweave.crypto.paillier.keys import Packing, PrivateKey, PublicKey, fixed_point

__all__ = [
    "Packing",
    "PrivateKey",
    "PublicKey",
    "compress",
    "decrypt_all",
    "encrypt_all",
    "fixed_point",
    "histograms",
    "masked",
    "products",
    "refresh_all",
]
