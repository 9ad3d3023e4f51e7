"""Mute, solo, gain and pan, as one channel matrix for each stem."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.errors import UsageError

MAX_GAIN_DB = 60  # a chosen limit, far above any useful boost


def build_pan_matrix(position: float, channel_count: int) -> Float32Array:
    """Return the (outputs, inputs) matrix that pans to `position`, from -1 (left) to 1 (right).

    One front channel is fed into the other with a sine/cosine law, and the pair is scaled so that
    a centred source keeps its power. Other channels are unchanged.
    """
    if channel_count < 2:
        raise UsageError("a mono mix cannot be panned; omit `pan`")
    crossfeed = math.sin(abs(position) * math.pi / 2)
    pan_right = np.array([[math.sqrt(1 - crossfeed**2), 0], [crossfeed, 1]])
    pan_right /= math.sqrt(1 + crossfeed)
    matrix = np.eye(channel_count, dtype=np.float32)
    matrix[:2, :2] = pan_right if position > 0 else pan_right[::-1, ::-1]
    return matrix


@dataclass(frozen=True)
class RemixSettings:
    """The mixer controls, by stem name. A mute overrides solo, gain and pan."""

    mute: Collection[str] = ()
    solo: Collection[str] = ()
    gain_db: Mapping[str, float] = field(default_factory=dict)
    pan: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, gain_db in self.gain_db.items():
            if gain_db > MAX_GAIN_DB:
                raise UsageError(
                    f"`gain_db[{name!r}]={gain_db:g}` exceeds the maximum of {MAX_GAIN_DB} dB; "
                    "attenuate the other stems instead"
                )
        for name, position in self.pan.items():
            if not -1 <= position <= 1:
                raise UsageError(
                    f"`pan[{name!r}]={position:g}` is outside the range -1 (left) to 1 (right)"
                )

    def is_muted(self, name: str) -> bool:
        return name in self.mute or bool(self.solo and name not in self.solo)

    def build_difference_matrices(
        self, names: Sequence[str], channel_count: int
    ) -> dict[str, Float32Array]:
        """Return `gain * pan - identity` for each of `names` for which that is not zero.

        The remix is the mix plus the sum of each matrix times its stem as mixed.
        """
        identity, matrices = np.eye(channel_count, dtype=np.float32), {}
        for name in names:
            pan = build_pan_matrix(self.pan[name], channel_count) if name in self.pan else identity
            gain = 0 if self.is_muted(name) else 10 ** (self.gain_db.get(name, 0) / 20)
            matrices[name] = pan * np.float32(gain) - identity
        return {name: matrix for name, matrix in matrices.items() if matrix.any()}
