"""How a decoder undoes the mixing of a song.

The codec separates the *pre-master mix*, which is the mix with its master bus inverted, into an
*image* of each stem and perhaps a residual. Each image is then turned back into its stem. What an
image does not show of its stem is the *unobserved component*, which is coded apart from the mix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import LazySignal, sum_signals
from isscodec.dsp.signal import Signal
from isscodec.model.curves import Equaliser, GainCurve
from isscodec.model.effects import MIN_INVERTED_GAIN, Declipper, build_mid_side_matrix
from isscodec.model.studio import StudioModel


def build_default_matrix(mix_channel_count: int, stem_channel_count: int) -> Float32Array:
    """Channel to channel, but a mono stem feeds both left and right."""
    matrix = np.eye(mix_channel_count, stem_channel_count, dtype=np.float32)
    if stem_channel_count == 1:
        matrix[:2] = 1
    return matrix


def multiply_block(matrix: Float32Array, block: Float32Array) -> Float32Array:
    """`matrix @ block`, which for the identity is the block itself."""
    if np.array_equal(matrix, np.eye(len(block))):
        return block
    return matrix * block if len(block) == 1 else matrix @ block


def apply_matrix(matrix: Float32Array, signal: Signal) -> Signal:
    return LazySignal(
        len(matrix),
        signal.length,
        lambda start, stop: multiply_block(matrix, signal.read(start, stop)),
    )


@dataclass(frozen=True)
class StemMixingParameters:
    """The mixing parameters of one stem."""

    matrix: Float32Array
    """(mix channels, stem channels): gain, pan and polarity."""
    unmixing: Float32Array
    """(stem channels, mix channels): a truncated pseudo-inverse of `matrix`."""
    delay: int = 0
    fader: GainCurve | None = None
    has_unobserved_component: bool = False
    """Whether that component is coded."""

    @property
    def is_invertible(self) -> bool:
        """Up to the rounding of the two matrices."""
        return np.allclose(self.unmixing @ self.matrix, np.eye(len(self.unmixing)), atol=1e-3)

    def undo_fader(self, image: Signal) -> Signal:
        if not (fader := self.fader):
            return image

        def compute_block(start: int, stop: int) -> Float32Array:
            gains = fader.read(start, stop)
            return image.read(start, stop) * (gains / np.maximum(gains, MIN_INVERTED_GAIN) ** 2)

        return LazySignal(image.channel_count, image.length, compute_block)


@dataclass(frozen=True)
class MasterBus:
    """The processing of the sum. The equalisers occur only in files with no studio model."""

    gain: GainCurve | None = None
    forward: Equaliser | None = None
    inverse: Equaliser | None = None
    declipper: Declipper | None = None

    def __bool__(self) -> bool:
        return bool(self.gain or self.forward or self.declipper)

    def invert(self, mix: Signal) -> Signal:
        normalised = self.undo_gains(mix, mix)
        return self.inverse.filter.apply(normalised) if self.inverse else normalised

    def apply(self, image: Signal, mix: Signal) -> Signal:
        equalised = self.forward.filter.apply(image) if self.forward else image
        return self._scale(equalised, mix, np.multiply)

    def undo_gains(self, signal: Signal, mix: Signal) -> Signal:
        """Remove the master gain and the saturation from `mix`, or from a part of it."""
        return self._scale(signal, mix, np.divide)

    def _scale(self, signal: Signal, mix: Signal, operation: np.ufunc) -> Signal:
        if not (self.gain or self.declipper):
            return signal

        def compute_block(start: int, stop: int) -> Float32Array:
            gains = self.gain.read(start, stop) if self.gain else np.ones(1, np.float32)
            if self.declipper:
                gains = gains / self.declipper.compute_gain(mix.read(start, stop))
            return operation(signal.read(start, stop), gains)

        return LazySignal(signal.channel_count, signal.length, compute_block)


@dataclass(frozen=True)
class MixingModel:
    stems: tuple[StemMixingParameters, ...]
    bus: MasterBus = field(default_factory=MasterBus)
    has_residual_source: bool = False
    """Whether what the images leave of the pre-master mix is a source of its own."""
    studio: StudioModel | None = None

    @property
    def delays(self) -> tuple[int, ...]:
        return self.studio.delays if self.studio else tuple(stem.delay for stem in self.stems)

    def restore_stem(self, index: int, image: Signal) -> Signal:
        """A stem, as far as its image shows it, but still on the mix's timeline."""
        stem, studio = self.stems[index], self.studio
        if studio is None:
            return apply_matrix(stem.unmixing, stem.undo_fader(image))
        rotation = build_mid_side_matrix(image.channel_count)
        dry = studio.undo_returns(index, studio.undo_shelves(apply_matrix(rotation, image)))
        flat = studio.undo_responses(index, stem.undo_fader(dry))
        return apply_matrix(stem.unmixing @ rotation, flat)


def build_unity_model(mix_channel_count: int, stem_channel_counts: Sequence[int]) -> MixingModel:
    """The mix is the sum of the stems."""
    matrices = [build_default_matrix(mix_channel_count, count) for count in stem_channel_counts]
    return MixingModel(
        tuple(
            StemMixingParameters(matrix, matrix.T / max(matrix[:, 0].sum(), 1))
            for matrix in matrices
        )
    )


def build_unity_sum(stems: Sequence[Signal], channel_count: int | None = None) -> Signal:
    """The unity-gain sum. By default it has as many channels as the stem with the most."""
    channel_count = channel_count or max(stem.channel_count for stem in stems)
    return sum_signals(build_default_images(stems, channel_count))


def build_default_images(stems: Sequence[Signal], channel_count: int) -> list[Signal]:
    """The stems' images in a unity-gain sum."""
    return [
        apply_matrix(build_default_matrix(channel_count, stem.channel_count), stem)
        for stem in stems
    ]
