"""The registry of the trained networks in the package. `tools/training/train.py` makes them."""

import hashlib
import io
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from isscodec.bitstream.chunks import make_version_error
from isscodec.coding.perceptron import Network, pack_network
from isscodec.dsp.arrays import Int64Array
from isscodec.errors import IssError


class NetworkSpec(NamedTuple):
    file_name: str  # in this package
    sha256: str
    layer_widths: tuple[int, ...]  # the input count, then each layer's unit count


SYMBOL_MODELS = {
    1: NetworkSpec(
        "symbols-1.npz",
        "1ec8fb6d89c81eb596f3d7c441598ba4a5009102684dcd865380afad07118fc2",
        (48, 32, 32, 16),
    ),
}
"""By the number in a file's header. Entries are normative: add new ones, and never change one."""

CURRENT_SYMBOL_MODEL = 1  # the one that the encoder uses

POST_FILTER = NetworkSpec(
    "post-filter.npz",
    "b3cd8104359e7087a0d682ed3c5b8e64cf06b2bd76cb4273b01c28efff40e1c2",
    (32, 32, 16, 16),
)
"""Not normative: any release may replace it."""


class SymbolModel(NamedTuple):
    network: Network  # predicts the quantiser indices
    context_weights: Int64Array  # the parameter coder's initial weights, by table type


def load_arrays(spec: NetworkSpec) -> dict[str, np.ndarray]:
    """Read and verify a weights file: other weights would decode valid files to noise."""
    resource = files(__package__).joinpath(spec.file_name)
    try:
        data = resource.read_bytes()
    except OSError as error:
        raise IssError(f"{resource} is unreadable: {error.strerror}; reinstall isscodec") from error
    if hashlib.sha256(data).hexdigest() != spec.sha256:
        raise IssError(f"{resource} does not match its SHA-256 digest; reinstall isscodec")
    with np.load(io.BytesIO(data)) as arrays:
        return dict(arrays)


@cache
def load_symbol_model(number: int) -> SymbolModel:
    if number not in SYMBOL_MODELS:
        raise make_version_error(f"it uses symbol model {number}")
    spec = SYMBOL_MODELS[number]
    arrays = load_arrays(spec)
    return SymbolModel(pack_network(spec.layer_widths, arrays), arrays["tables"].astype(np.int64))


@cache
def load_post_filter_network() -> Network:
    return pack_network(POST_FILTER.layer_widths, load_arrays(POST_FILTER))
