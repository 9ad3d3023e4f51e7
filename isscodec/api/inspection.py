"""Reading the properties of side information, and verifying its checksums. No audio is decoded."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isscodec.api.reporting import replace_non_finite
from isscodec.arguments import PathArgument, parse_flag, parse_optional, parse_path
from isscodec.audio.embedding.side_info import parse_side_info_file, read_side_info_bytes
from isscodec.audio.inputs import describe_input
from isscodec.audio.outputs import check_outputs, write_bytes
from isscodec.bitstream.chunks import read_chunks
from isscodec.bitstream.container import (
    CHUNK_NAMES,
    compute_layer_sizes,
    describe_corrupt_segments,
    round_up_bitrate,
)
from isscodec.bitstream.side_info import Mode, SampleFormat, SideInfo, Tune
from isscodec.bitstream.suppression import parse_suppression
from isscodec.errors import DamagedError, UsageError


@dataclass(frozen=True)
class InspectedStem:
    name: str
    channel_count: int
    sample_format: SampleFormat
    suppression_db: float | None
    """The encoder's estimate of the attenuation when the stem is muted, to 0.5 dB.

    None if the stem adds nothing to the mix, if the file has no estimates, or if layers have been
    trimmed since they were measured.
    """

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "channels": self.channel_count,
            "depth": self.sample_format,
            "suppression_db": self.suppression_db,
        }


@dataclass(frozen=True)
class LayerSize:
    """The size of the file when it is trimmed to end with one layer."""

    byte_count: int
    kbps: float
    """Rounded up to 0.01, so that this value as a `rate` argument keeps the layer."""

    def to_json(self) -> dict[str, Any]:
        return {"bytes": self.byte_count, "kbps": self.kbps}


@dataclass(frozen=True)
class InspectResult:
    format_version: int
    byte_count: int
    kbps: float
    sample_rate: int
    channel_count: int
    """Of the mix."""
    length: int
    """In samples."""
    duration: float
    """In seconds."""
    mode: Mode
    tune: Tune
    symbol_model: int
    """The number of the entropy coder's weight set."""
    segment_count: int
    segment_length: int
    """In samples."""
    mix_is_sum: bool
    """The file has no mixing model."""
    as_mixed: bool
    """The stems were encoded as they sound in the mix."""
    is_lossless: bool
    """The file has a lossless layer."""
    stems: tuple[InspectedStem, ...]
    model_only: LayerSize
    """The size without any layer."""
    layers: tuple[LayerSize, ...]
    bytes_by_part: Mapping[str, int]
    """By chunk type, with each layer and the framing listed separately. The sum is `byte_count`."""

    def to_json(self) -> dict[str, Any]:
        return replace_non_finite(
            {
                "format": self.format_version,
                "bytes": self.byte_count,
                "kbps": self.kbps,
                "sample_rate": self.sample_rate,
                "channels": self.channel_count,
                "length": self.length,
                "seconds": self.duration,
                "mode": self.mode,
                "tune": self.tune,
                "symbol_model": self.symbol_model,
                "segments": self.segment_count,
                "segment_length": self.segment_length,
                "mix_is_sum": self.mix_is_sum,
                "stems": [stem.to_json() for stem in self.stems],
                "as_mixed": self.as_mixed,
                "lossless": self.is_lossless,
                "model_only": self.model_only.to_json(),
                "layers": [layer.to_json() for layer in self.layers],
                "spent": dict(self.bytes_by_part),
            }
        )


@dataclass(frozen=True)
class VerifyResult:
    """True in a boolean context if the side information is intact."""

    reason: str | None = None
    """Why the side information is not intact."""
    corrupt_segments: tuple[str, ...] = ()
    """One line for each affected segment, with what salvaging would recover of it."""
    is_salvageable: bool = False
    """The side information is corrupt, but decoding with `salvage=True` accepts it."""

    @property
    def is_intact(self) -> bool:
        return self.reason is None

    def __bool__(self) -> bool:
        return self.is_intact

    def to_json(self) -> dict[str, Any]:
        return {"intact": self.is_intact}


def inspect_file(
    side: PathArgument, *, plot: PathArgument | None = None, force: bool = False
) -> InspectResult:
    """Return the stems, format, layers and byte counts of side information, as iss-info does.

    Args:
        side: an .iss file, or a mix with embedded side information.
        plot: a .png or .svg file in which to plot the source model and the bitrate over time.
        force: replace an existing `plot`.
    """
    path, plot_path = parse_path("side", side), parse_optional(parse_path, "plot", plot)
    force = parse_flag("force", force)
    data = read_side_info_bytes(path)
    side_info = parse_side_info_file(data, path)
    result = _build_inspect_result(data, side_info)
    if plot_path:
        _write_plot(side_info, path, plot_path, force)
    return result


def verify_file(side: PathArgument) -> VerifyResult:
    """Verify the structure and checksums of side information, as iss-info --check does.

    Corruption is returned, not raised. A file that cannot be read raises `InputError`, and one
    that needs a newer isscodec raises `VersionError`.

    Args:
        side: an .iss file, or a mix with embedded side information.
    """
    path = parse_path("side", side)
    try:
        data = read_side_info_bytes(path)
        salvaged = parse_side_info_file(data, path, salvage=True)
    except DamagedError as error:
        return VerifyResult(str(error))
    try:
        parse_side_info_file(data, path)
    except DamagedError as error:
        return VerifyResult(str(error), tuple(describe_corrupt_segments(salvaged)), True)
    return VerifyResult()


def _count_bytes_by_part(data: bytes, side_info: SideInfo) -> dict[str, int]:
    byte_counts: Counter[str] = Counter()
    for chunk in read_chunks(data)[0]:
        byte_counts[CHUNK_NAMES.get(chunk.chunk_type, "skipped")] += chunk.byte_count
    framing_bytes = len(data) - byte_counts.total()
    del byte_counts["layer"]
    for number, layer in enumerate(side_info.payload.layers, 1):
        byte_counts[f"layer {number}"] = sum(len(body or b"") for body in layer)
    return {**byte_counts, "framing": framing_bytes}


def _build_inspect_result(data: bytes, side_info: SideInfo) -> InspectResult:
    model_only, *layers = (
        LayerSize(byte_count, round_up_bitrate(side_info, byte_count))
        for byte_count in compute_layer_sizes(side_info)
    )
    suppression = parse_suppression(side_info)
    suppressions_db: list[float | None] = [None] * len(side_info.stems)
    # The estimates are valid only for the layers with which they were measured.
    if suppression and suppression.layer_count == len(layers):
        suppressions_db = [stem.suppression_db for stem in suppression.stems]
    return InspectResult(
        format_version=side_info.version,
        byte_count=len(data),
        kbps=side_info.compute_kbps(len(data)),
        sample_rate=side_info.sample_rate,
        channel_count=side_info.channel_count,
        length=side_info.length,
        duration=side_info.duration,
        mode=side_info.mode,
        tune=side_info.tune,
        symbol_model=side_info.payload.symbol_model,
        segment_count=len(side_info.payload.models),
        segment_length=side_info.payload.segment_length,
        mix_is_sum=not side_info.mixing,
        as_mixed=bool(suppression and suppression.is_as_mixed),
        stems=tuple(
            InspectedStem(stem.name, stem.channel_count, stem.sample_format, suppression_db)
            for stem, suppression_db in zip(side_info.stems, suppressions_db, strict=True)
        ),
        is_lossless=side_info.archive is not None,
        model_only=model_only,
        layers=tuple(layers),
        bytes_by_part=_count_bytes_by_part(data, side_info),
    )


def _write_plot(side_info: SideInfo, input_path: Path, plot_path: Path, force: bool) -> None:
    # Imported here because inspection without a plot needs neither numpy nor matplotlib.
    from isscodec.plotting.figures import IMAGE_FORMATS, require_matplotlib

    if (image_format := plot_path.suffix[1:].lower()) not in IMAGE_FORMATS:
        raise UsageError(f"{plot_path}: `plot` needs a name that ends in .png or .svg")
    require_matplotlib()
    check_outputs([plot_path], [input_path], force)

    from isscodec.plotting.file_plot import plot_file

    title = Path(describe_input(input_path)).name
    write_bytes(plot_path, plot_file(side_info, title, image_format))
