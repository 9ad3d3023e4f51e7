"""The plot of one side-information file: modelled spectrograms, and bitrate against time."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from isscodec.bitstream.mixing import parse_mixing
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.routing import build_group_routings
from isscodec.decoder.sources import build_decoder_groups
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.signal import ArraySignal
from isscodec.plotting.figures import create_figure, format_label, render_figure
from isscodec.plotting.model_power import compute_model_power

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

# The constants are tuned for legibility. A spectrogram has about one value per pixel of its panel,
# so memory does not depend on the song's length.
COLUMN_COUNT = 1200
BAND_COUNT = 160
MIN_FREQUENCY_HZ = 30
FREQUENCY_TICKS_HZ = (100, 1000, 10_000)
DYNAMIC_RANGE_DB = 90
MAX_PANELS_PER_COLUMN = 9
PANEL_WIDTH_INCHES = 5
PANEL_HEIGHT_INCHES = 1.5
MARGIN_WIDTH_INCHES = 4
MARGIN_HEIGHT_INCHES = 0.6


def _compute_segment_edges(side_info: SideInfo) -> Float64Array:
    """The start of each segment and the end of the song, in seconds."""
    starts = np.arange(len(side_info.payload.models)) * side_info.payload.segment_length
    return np.append(starts, side_info.length) / side_info.sample_rate


def _resample_power(
    power: Float32Array, frequencies: Float64Array, column_count: int
) -> Float64Array:
    """Convert (sources, frames, bins) to (sources, frequencies, columns).

    Each of `frequencies`, a fraction of Nyquist, takes the bin that contains it. Each column takes
    the mean of its frames.
    """
    _, frame_count, bin_count = power.shape
    start_frames = np.arange(column_count) * frame_count // column_count
    frame_counts = np.maximum(np.diff(start_frames, append=frame_count), 1)
    sums = np.add.reduceat(power[..., (frequencies * bin_count).astype(int)], start_frames, axis=1)
    return sums.transpose(0, 2, 1) / frame_counts


def compute_model_spectrograms(side_info: SideInfo) -> dict[str, Float64Array]:
    """Each source's modelled power as (BAND_COUNT, COLUMN_COUNT), by name.

    The bands are log-spaced from MIN_FREQUENCY_HZ to Nyquist.
    """
    mixing_model = parse_mixing(side_info)
    # Decoding the source model does not read the mix.
    empty_mix = ArraySignal(np.zeros((side_info.channel_count, 0), np.float32))
    groups = build_decoder_groups(side_info, mixing_model, empty_mix)
    routings = build_group_routings(mixing_model)
    names = [stem.name for stem in side_info.stems]
    residual_index = len(names)
    if mixing_model.has_residual_source:
        names.append("(residual)")
    band_edges = np.geomspace(MIN_FREQUENCY_HZ / (side_info.sample_rate / 2), 1, BAND_COUNT + 1)
    band_centres = np.sqrt(band_edges[:-1] * band_edges[1:])
    column_edges = np.round(_compute_segment_edges(side_info) / side_info.duration * COLUMN_COUNT)
    spectrograms = np.zeros((len(names), BAND_COUNT, COLUMN_COUNT))
    for segment_index, (start, stop) in enumerate(pairwise(column_edges.astype(int))):
        if start == stop:
            continue
        powers = compute_model_power(side_info, groups, segment_index)
        for routing, power in zip(routings, powers, strict=True):
            indices = [*routing.stem_indices, *([residual_index] if routing.has_residual else [])]
            spectrograms[indices, :, start:stop] += _resample_power(
                power, band_centres, stop - start
            )
    return dict(zip(names, spectrograms, strict=True))


def compute_segment_bitrates(side_info: SideInfo) -> dict[str, Float64Array]:
    """The bitrate of the model and of each layer in each segment, in kbit/s."""
    layers = {f"layer {number}": layer for number, layer in enumerate(side_info.payload.layers, 1)}
    durations = np.diff(_compute_segment_edges(side_info))
    return {
        name: np.array([len(chunk or b"") for chunk in chunks]) * 8 / 1000 / durations
        for name, chunks in {"model": side_info.payload.models, **layers}.items()
    }


def _draw_spectrogram(
    axes: "Axes", side_info: SideInfo, name: str, relative_power: Float64Array
) -> "AxesImage":
    nyquist_hz = side_info.sample_rate / 2
    ticks = {math.log10(hz): f"{hz:g}" for hz in FREQUENCY_TICKS_HZ if hz < nyquist_hz}
    extent = (0, side_info.duration, math.log10(MIN_FREQUENCY_HZ), math.log10(nyquist_hz))
    power_db = 10 * np.log10(np.maximum(relative_power, 10 ** (-DYNAMIC_RANGE_DB / 10)))
    image = axes.imshow(power_db, "magma", aspect="auto", origin="lower", extent=extent)
    image.set_clim(-DYNAMIC_RANGE_DB, 0)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylabel("Hz")
    axes.set_title(format_label(name), loc="left")
    return image


def _draw_bitrates(axes: "Axes", side_info: SideInfo) -> None:
    from matplotlib import colormaps

    bitrates, edges = compute_segment_bitrates(side_info), _compute_segment_edges(side_info)
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(bitrates)))
    baseline = np.zeros(len(edges) - 1)
    for (name, kbps), colour in zip(bitrates.items(), colours, strict=True):
        axes.stairs(baseline + kbps, edges, baseline=baseline, fill=True, color=colour, label=name)
        baseline = baseline + kbps
    axes.set(ylabel="kbit/s", xlabel="seconds", xlim=(0, side_info.duration))
    axes.set_title("bitrate of each segment", loc="left")


def plot_file(side_info: SideInfo, title: str, format: str) -> bytes:
    """The bytes of an image file in `format`: a panel for each source, and one for the bitrates."""
    spectrograms = compute_model_spectrograms(side_info)
    peak_power = max(spectrogram.max() for spectrogram in spectrograms.values()) or 1.0
    panel_count = len(spectrograms) + 1
    column_count = math.ceil(panel_count / MAX_PANELS_PER_COLUMN)
    row_count = math.ceil(panel_count / column_count)
    width = PANEL_WIDTH_INCHES * column_count + MARGIN_WIDTH_INCHES
    with create_figure(width, PANEL_HEIGHT_INCHES * row_count + MARGIN_HEIGHT_INCHES) as figure:
        grid, panels = figure.add_gridspec(row_count, column_count), []
        for index, (name, spectrogram) in enumerate(spectrograms.items()):
            panels.append(figure.add_subplot(grid[index % row_count, index // row_count]))
            image = _draw_spectrogram(panels[-1], side_info, name, spectrogram / peak_power)
        _draw_bitrates(figure.add_subplot(grid[-1, -1]), side_info)
        figure.legend(loc="outside lower right", ncols=6, frameon=False)
        figure.colorbar(image, ax=panels, label="modelled power, dB relative to peak", aspect=40)
        figure.suptitle(f"{format_label(title)}: {side_info.mode}, tuned for {side_info.tune}")
        return render_figure(figure, format)
