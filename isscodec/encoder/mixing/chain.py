"""The encoder's model of the studio: from each stem, through the master bus, to the mix.

    dry_j   = stem_gain_j(t) · (common · side · response_j) * matrix_j · stem_j(t - delay_j)
    image_j = shelves(t) * (dry_j + Σ_k send_jk · return_k * dry_j)
    declipping(mix) · mix ≈ master_gain(t) · Σ_j image_j

Signals are mid/side. This model is as detailed as the audio supports; the file holds a quantised
inverse of it.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.fir import FirFilter
from isscodec.dsp.lazy import LazySignal
from isscodec.dsp.signal import Signal
from isscodec.encoder.mixing.problem import MixingProblem, Span
from isscodec.model import effects
from isscodec.model.curves import count_knots, interpolate_knots
from isscodec.model.mixing import build_default_matrix, multiply_block

MASTER_KNOTS_PER_FRAME = 8  # tuned: one every 1.5 ms


def read_knots(knots: Float32Array, indices: range) -> Float32Array:
    """Knots along the first axis. Those at the ends continue outside the song."""
    return knots[np.clip(indices, 0, len(knots) - 1)]


def read_gain(knots: Float32Array, hop: int, start: int, stop: int) -> Float32Array:
    """Samples `start..stop` of a gain with one knot every `hop` samples."""
    first = start // hop
    gains = interpolate_knots(read_knots(knots, range(first, count_knots(stop, hop))), hop)
    return gains[start - first * hop : stop - first * hop]


@dataclass(frozen=True)
class SignalChain:
    problem: MixingProblem
    mix_span: Span
    """The images are cut to it, since a master may start and end within its stems."""
    delays: NDArray[np.int64]
    matrices: list[Float32Array]
    """(mid/side channels, stem channels) for each stem; zero if it is not in the mix."""
    responses: ComplexArray
    """(stems + 2, knots): each stem's, then the common response and the side channel's."""
    stem_gains: Float32Array
    """(frames, stems)."""
    shelf_gains: Float32Array
    """(frames, shelves) in nepers."""
    master_gain: Float32Array
    """(knots,)."""
    returns: Float32Array
    """(returns, outputs, inputs, taps), on the first two channels."""
    sends: Float32Array
    """(stems, returns)."""
    declipper: effects.Declipper | None = None

    @classmethod
    def create_unity_gain(cls, problem: MixingProblem, mix_span: Span) -> "SignalChain":
        """The unity-gain sum."""
        stem_count, channel_count = len(problem.stems), problem.mix.channel_count
        frame_count = count_knots(
            problem.length, effects.get_dynamics_stft(problem.sample_rate).hop
        )
        rotation, pair_width = effects.build_mid_side_matrix(channel_count), min(channel_count, 2)
        tap_count = effects.get_reverb_length(problem.sample_rate)
        return cls(
            problem,
            mix_span,
            np.zeros(stem_count, np.int64),
            [
                rotation @ build_default_matrix(channel_count, stem.channel_count)
                for stem in problem.stems
            ],
            np.ones((stem_count + 2, effects.RESPONSE_KNOT_COUNT), complex),
            np.ones((frame_count, stem_count), np.float32),
            np.zeros((frame_count, len(effects.SHELF_HZ)), np.float32),
            np.ones((frame_count - 1) * MASTER_KNOTS_PER_FRAME + 1, np.float32),
            np.zeros((0, pair_width, pair_width, tap_count), np.float32),
            np.zeros((stem_count, 0), np.float32),
        )

    @property
    def hop(self) -> int:
        return effects.get_dynamics_stft(self.problem.sample_rate).hop

    @property
    def master_hop(self) -> int:
        return self.hop // MASTER_KNOTS_PER_FRAME

    @property
    def present_indices(self) -> list[int]:
        return [index for index, matrix in enumerate(self.matrices) if matrix.any()]

    @cached_property
    def _equalisers(self) -> dict[int, FirFilter]:
        channel_count, sample_rate = self.problem.mix.channel_count, self.problem.sample_rate
        return {
            index: effects.design_equaliser(
                effects.compute_response(knots, self.responses[-2:], channel_count, sample_rate)
            )
            for index, knots in enumerate(self.responses[:-2])
            if (knots != 1).any() or (self.responses[-2:] != 1).any()
        }

    @cached_property
    def _reverbs(self) -> list[FirFilter]:
        return [FirFilter(taps) for taps in self.returns]

    def silence_outside_mix(self, block: Float32Array, start: int) -> Float32Array:
        """In place, for a block whose first sample is at `start`."""
        block[:, : max(self.mix_span[0] - start, 0)] = 0
        block[:, max(self.mix_span[1] - start, 0) :] = 0
        return block

    def read_mix(self, start: int, stop: int) -> Float32Array:
        """The declipped mix."""
        block = self.problem.mix.read(start, stop)
        if self.declipper:
            block *= self.declipper.compute_gain(block)
        return multiply_block(effects.build_mid_side_matrix(len(block)), block)

    def read_stem(self, index: int, start: int, stop: int) -> Float32Array:
        """The stem as supplied, on the mix's timeline."""
        delay = int(self.delays[index])
        return self.problem.stems[index].read(start - delay, stop - delay)

    def read_equalised_stem(self, index: int, start: int, stop: int) -> Float32Array:
        """The stem before its time-varying gain."""
        if (equaliser := self._equalisers.get(index)) is None:
            return self.matrices[index] @ self.read_stem(index, start, stop)
        block = self.read_stem(index, start - equaliser.history, stop + equaliser.lookahead)
        return equaliser.convolve(self.matrices[index] @ block)

    def read_stem_gain(self, index: int, start: int, stop: int) -> Float32Array:
        return read_gain(self.stem_gains[:, index], self.hop, start, stop)

    def read_master_gain(self, start: int, stop: int) -> Float32Array:
        return read_gain(self.master_gain, self.master_hop, start, stop)

    def compute_wet_signal(self, send_signals: Float32Array) -> Float32Array:
        """The sum of the returns. `send_signals` (returns, pair, samples) include their history."""
        pairs = zip(self._reverbs, send_signals, strict=True)
        return np.sum([reverb.convolve(signal) for reverb, signal in pairs], axis=0)

    def build_image(self, index: int) -> Signal:
        """What the model explains of the stem's contribution to the mix, in the mix's channels."""
        mix, sends = self.problem.mix, self.sends[index]
        history = self.returns.shape[-1] if sends.any() else 0

        def compute_bus_input(start: int, stop: int) -> Float32Array:
            dry = self.read_equalised_stem(index, start - history, stop)
            dry *= self.read_stem_gain(index, start - history, stop)
            if history:
                dry[:2, history:] += self.compute_wet_signal(sends[:, None, None] * dry[:2])
            return dry[:, history:]

        shelved: Signal = LazySignal(mix.channel_count, mix.length, compute_bus_input)
        if self.shelf_gains.any():
            read_log_gains = partial(read_knots, self.shelf_gains)
            shelved = effects.apply_shelves(shelved, read_log_gains, self.problem.sample_rate)

        def compute_block(start: int, stop: int) -> Float32Array:
            block = effects.build_mid_side_matrix(mix.channel_count) @ shelved.read(start, stop)
            block *= self.read_master_gain(start, stop)
            if self.declipper and block.any():
                block /= self.declipper.compute_gain(mix.read(start, stop))
            return self.silence_outside_mix(block, start)

        return LazySignal(mix.channel_count, mix.length, compute_block)
