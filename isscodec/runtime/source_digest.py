"""A digest of the package, for results that are valid only for the code that produced them."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@cache
def compute_source_digest() -> str:
    """Hash every source and weights file: an edit changes results, but not the version number."""
    digest = hashlib.sha256()
    for path in sorted([*PACKAGE_DIRECTORY.rglob("*.py"), *PACKAGE_DIRECTORY.rglob("*.npz")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
