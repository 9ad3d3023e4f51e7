"""The oracle Wiener filter: soft masks computed from the reference stems' power spectra."""

from collections.abc import Iterator, Mapping

import numpy as np

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.lazy import resize_signal, split_range
from isscodec.dsp.signal import Signal
from isscodec.dsp.stft import Stft
from isscodec.model.mixing import build_default_images, build_unity_model

WINDOW_SECONDS = 4096 / 44100  # 93 ms, the customary STFT window for music separation
BLOCK_LENGTH = 1 << 16  # samples; tuned: bounds the memory of one block's spectra


def separate_with_oracle(
    references: Mapping[str, Signal], mix: Signal, sample_rate: int
) -> Iterator[dict[str, Float32Array]]:
    """Yield consecutive (channels, samples) blocks of each stem's estimate.

    With `Y_j` the STFT of stem j's source image, each channel of the mix is multiplied by the
    mask `|Y_j|² / Σ_i |Y_i|²` of that channel.
    """
    stft = Stft.from_duration(WINDOW_SECONDS, sample_rate)
    channel_counts = [stem.channel_count for stem in references.values()]
    mixing_model = build_unity_model(mix.channel_count, channel_counts)
    reference_images = build_default_images(
        [resize_signal(stem, mix.length) for stem in references.values()], mix.channel_count
    )

    def compute_masked_spectra(frames: range) -> ComplexArray:
        powers = np.abs([stft.analyse(image, frames) for image in reference_images]) ** 2
        masks = powers / np.maximum(powers.sum(0), np.finfo(np.float32).tiny)
        return masks * stft.analyse(mix, frames)

    for start, stop in split_range(0, mix.length, BLOCK_LENGTH):
        images = stft.synthesise(compute_masked_spectra, start, stop)
        yield {
            name: parameters.unmixing @ image
            for name, parameters, image in zip(references, mixing_model.stems, images, strict=True)
        }
