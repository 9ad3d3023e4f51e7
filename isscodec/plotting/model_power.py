"""The source model's power, resampled from its non-uniform tiles to a uniform grid."""

from collections.abc import Sequence

import numpy as np

from isscodec.bitstream.side_info import SideInfo
from isscodec.coding.source_model import Masking, SubbandModel, compute_power_and_threshold
from isscodec.coding.subbands import SPLIT_DEPTH_COUNT, Subband, compute_band_edges, get_subbands
from isscodec.decoder.groups import DecoderGroup, decode_segment_models, list_payload_segments
from isscodec.dsp.arrays import Float32Array

# The grid has the time and frequency resolution of blocks at this split depth. Tuned for display.
GRID_SPLIT_DEPTH = 2
MAX_SPLIT_DEPTH = SPLIT_DEPTH_COUNT - 1


def _write_subband_power(
    grid: Float32Array, subband: Subband, model: SubbandModel, masking: Masking
) -> None:
    """Fill the subband's bins of `grid`, (sources, frames, bins), with their tiles' power."""
    tile_power = compute_power_and_threshold(model, masking, subband)[0]
    # Times are in units of the shortest block.
    frame_starts = np.arange(grid.shape[1]) << (MAX_SPLIT_DEPTH - GRID_SPLIT_DEPTH)
    block_stops = np.cumsum(1 << (MAX_SPLIT_DEPTH - model.split_depths))
    block_indices = block_stops.searchsorted(frame_starts, "right")
    start_bin, stop_bin = (
        subband.start_bin >> GRID_SPLIT_DEPTH,
        subband.stop_bin >> GRID_SPLIT_DEPTH,
    )
    longest_block_bins = np.arange(start_bin, stop_bin) << GRID_SPLIT_DEPTH
    band_edges = compute_band_edges(subband, model.band_width_shift)
    band_indices = band_edges.searchsorted(longest_block_bins, "right") - 1
    grid[model.source_order, :, start_bin:stop_bin] = tile_power[:, block_indices][
        ..., band_indices
    ]


def compute_model_power(
    side_info: SideInfo, groups: Sequence[DecoderGroup], segment_index: int
) -> list[Float32Array]:
    """For each of `groups`, the modelled power in one segment, as (sources, frames, bins)."""
    payload, sample_rate = side_info.payload, side_info.sample_rate
    segment = list_payload_segments(payload, side_info.length, sample_rate)[segment_index]
    models = decode_segment_models(payload, groups, sample_rate, segment) or []
    subbands = get_subbands(sample_rate)
    # The first subband is the highest. An MDCT frame has as many bins as it has new samples.
    bin_count = frame_length = subbands[0].stop_bin >> GRID_SPLIT_DEPTH
    grids = [
        np.zeros((group.source_count, segment.length // frame_length, bin_count), np.float32)
        for group in groups
    ]
    for grid, model in zip(grids, models, strict=False):
        for subband, subband_model in zip(subbands, model.subbands, strict=True):
            if subband_model.spectral_bases.size:
                _write_subband_power(grid, subband, subband_model, model.masking)
    unpadded_length = min(segment.length, side_info.length - segment.start)
    frame_count = -(-unpadded_length // frame_length)
    return [grid[:, :frame_count] for grid in grids]
