"""Build the verification chunk: checksums, band powers, and the best probes that fit a budget."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from isscodec.audio.voice_names import find_voices
from isscodec.bitstream.side_info import VERIFICATION_CHUNK, SideInfo
from isscodec.dsp.arrays import ComplexArray, Float32Array, Int64Array
from isscodec.dsp.signal import Signal
from isscodec.errors import UsageError
from isscodec.fingerprint.checksums import READ_LENGTH, combine_checksums, compute_block_checksums
from isscodec.fingerprint.landmark_chunk import parse_fingerprint
from isscodec.fingerprint.spectra import (
    BAND_EDGES,
    EPSILON,
    MAX_CODED_HZ,
    PROBE_BINS,
    get_first_summed_frame,
    get_frame_length,
    measure_coefficients,
    measure_mix_spectra,
    split_frames,
)
from isscodec.fingerprint.verification_chunk import (
    LEVEL_BITS,
    LEVEL_STEP_DB,
    PHASE_BITS,
    PHASE_STEP,
    StemProbes,
    Verification,
    pack_verification,
    summarise_bands,
)
from isscodec.runtime.parallel import map_in_order

# All tuned.
FILE_FRACTION, BASE_BYTES = 0.008, 50  # the chunk's budget is their sum
CHECKSUM_FRACTION = 0.08  # of that budget, at most
VOICE_WEIGHT = 3  # edits of a song mostly change its words
DENSITY_STEP_COUNT = 1024
CODEC_NOISE_RATIO = 0.03  # a 96 kbit/s codec's noise over `MixSpectra.noise_power`
QUANTISER_NOISE_RATIO = 0.03  # of a probe's power; it also makes a dominant stem score higher
MIN_SCORE = 3  # a stem's power over the noise
MIN_PROBE_SNR = 5  # a probe's power over the codec's noise
MAX_RANGE_DB = 54  # below the song's loudest probe: codecs do not keep quieter ones
MIN_LEVEL_DB, MAX_LEVEL_DB = -90, 180  # relative to full scale
MAX_BIN_FRACTION = 0.4  # of the frame length: resamplers remove higher bins


class _Candidates(NamedTuple):
    """The best probe of each stem in each frame, as (stems, frames) arrays."""

    scores: Float32Array
    bin_indices: Int64Array
    coefficients: ComplexArray


def _analyse_frames(
    images: Sequence[Signal],
    mix: Signal,
    sample_rate: int,
    is_antiphase: bool,
    span: tuple[int, int],
) -> tuple[_Candidates, Float32Array]:
    """Return the candidates and the mix's band powers in the frames of `span`."""
    frame_length = get_frame_length(sample_rate)
    spectra = measure_mix_spectra(mix, span, frame_length, is_antiphase)
    mix_power = np.abs(spectra.coefficients) ** 2
    codec_noise = CODEC_NOISE_RATIO * spectra.noise_power
    is_reliable = mix_power > MIN_PROBE_SNR * codec_noise
    is_reliable[:, np.searchsorted(PROBE_BINS, MAX_BIN_FRACTION * frame_length) :] = False
    stems = np.stack(
        [measure_coefficients(image, span, frame_length, is_antiphase) for image in images]
    )
    # The ratio to the images' sum is unaffected by a master bus, which the images lack.
    total = stems.sum(0)
    stem_power = np.abs(stems) ** 2
    power_ratio = stem_power / (stem_power + np.abs(total - stems) ** 2 + EPSILON)
    scores = is_reliable * mix_power / (codec_noise + QUANTISER_NOISE_RATIO * mix_power + EPSILON)
    scores = scores * power_ratio**2
    # A probe that noise substitution can change gets the lowest usable score.
    high_scores = scores[
        ..., np.searchsorted(PROBE_BINS, MAX_CODED_HZ * frame_length / sample_rate) :
    ]
    np.minimum(high_scores, MIN_SCORE, out=high_scores)
    best = scores.argmax(-1)
    coefficients = spectra.coefficients[np.arange(best.shape[1]), best]
    return _Candidates(scores.max(-1), best, coefficients), spectra.band_powers


def _quantise_candidates(candidates: _Candidates) -> list[tuple[StemProbes, Float32Array]]:
    """Return each stem's usable probes, and their scores."""
    levels_db = 20 * np.log10(np.abs(candidates.coefficients) + EPSILON)
    min_level_db = max(levels_db.max(initial=MIN_LEVEL_DB) - MAX_RANGE_DB, MIN_LEVEL_DB)
    usable = (candidates.scores >= MIN_SCORE) & (levels_db > min_level_db)
    usable &= levels_db < MAX_LEVEL_DB
    stems = []
    for scores, bin_indices, coefficients, stem_levels_db, is_usable in zip(
        *candidates, levels_db, usable, strict=True
    ):
        levels = np.round(stem_levels_db / LEVEL_STEP_DB).astype(np.int64)
        phases = np.round(np.angle(coefficients) / PHASE_STEP).astype(np.int64) % 2**PHASE_BITS
        max_level = levels[is_usable].max(initial=levels.min(initial=0))
        frames = np.flatnonzero(is_usable & (max_level - levels < 2**LEVEL_BITS))
        probes = StemProbes(frames, bin_indices[frames], levels[frames], phases[frames])
        stems.append((probes, scores[frames]))
    return stems


def _select_probes(probes: StemProbes, scores: Float32Array, count: int) -> StemProbes:
    """Split `probes` into `count` equal runs, and keep the one with the highest score of each."""
    if count >= len(scores):
        return probes
    runs = np.arange(len(scores)) * count // len(scores)
    kept = np.lexsort((-scores, runs))[np.searchsorted(runs, np.arange(count))]
    return StemProbes(
        probes.frames[kept], probes.bin_indices[kept], probes.levels[kept], probes.phases[kept]
    )


def _compute_stem_weights(side_info: SideInfo) -> list[int]:
    names = [stem.name for stem in side_info.stems]
    try:
        voice_names = find_voices(side_info, names)
    except UsageError:
        voice_names = []
    return [VOICE_WEIGHT if name in voice_names else 1 for name in names]


def add_verification(
    side_info: SideInfo, images: Sequence[Signal], mix: Signal, file_bytes: int, threads: int | None
) -> SideInfo:
    """Return `side_info` with a verification chunk sized for `file_bytes`.

    `side_info` must have a fingerprint. `images` are the stems as they enter the mix, and only
    determine which probes are stored.
    """
    budget_bytes = BASE_BYTES + FILE_FRACTION * file_bytes
    max_block_count = CHECKSUM_FRACTION * budget_bytes
    block_shift = int(side_info.length / READ_LENGTH / max_block_count).bit_length()
    checksums = list(compute_block_checksums(mix, READ_LENGTH << block_shift))

    fingerprint = parse_fingerprint(side_info.fingerprint, side_info.length, side_info.sample_rate)
    frame_length = get_frame_length(side_info.sample_rate)
    frame_count = side_info.length // frame_length
    analyse_span = partial(
        _analyse_frames, images, mix, side_info.sample_rate, fingerprint.is_antiphase
    )
    results = list(map_in_order(analyse_span, split_frames(frame_count), threads))
    if results:
        candidates, band_powers = zip(*results, strict=True)
        fields = [np.hstack(parts) for parts in zip(*candidates, strict=True)]
        summed_powers = np.concatenate(band_powers)[get_first_summed_frame(frame_count) :]
    else:
        fields = [np.zeros((len(images), 0), np.int64)] * len(_Candidates._fields)
        summed_powers = np.zeros((0, 3, len(BAND_EDGES) - 1))
    stems = _quantise_candidates(_Candidates(*fields))
    bands = summarise_bands(summed_powers.sum(0, dtype=np.float64))
    block_checksums = bytes(checksum.crc & 0xFF for checksum in checksums)
    verification = Verification(
        combine_checksums(checksums), block_shift, block_checksums, bands, ()
    )
    weights = _compute_stem_weights(side_info)

    def pack_at_density(step: int) -> bytes:
        density = (step / DENSITY_STEP_COUNT) ** 2
        selected = tuple(
            _select_probes(probes, scores, int(np.ceil(density * weight * len(scores))))
            for (probes, scores), weight in zip(stems, weights, strict=True)
        )
        return pack_verification(replace(verification, stems=selected), side_info.length)

    steps = range(1, DENSITY_STEP_COUNT + 1)
    body = pack_at_density(bisect(steps, budget_bytes, key=lambda step: len(pack_at_density(step))))
    return replace(side_info, extensions={**side_info.extensions, VERIFICATION_CHUNK: body})
