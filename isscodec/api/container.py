"""The operations of iss-pack: trimming side information, and moving it into or out of a mix.

None needs the stems, and none modifies its input. `output` may be `-`, for standard output.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from isscodec.api.reporting import Reporter
from isscodec.arguments import (
    PathArgument,
    parse_flag,
    parse_optional,
    parse_path,
    parse_positive_number,
)
from isscodec.audio.embedding.side_info import (
    get_sidecar_path,
    parse_side_info_file,
    read_embedded_side_info,
    read_side_info_bytes,
    replace_embedded_side_info,
)
from isscodec.audio.inputs import describe_input, is_stream, open_seekable
from isscodec.audio.outputs import check_outputs, open_atomic_outputs
from isscodec.bitstream.container import pack_side_info, trim_to_bitrate
from isscodec.errors import InputError, UsageError


@dataclass(frozen=True)
class TrimResult:
    output: Path
    byte_count: int
    kbps: float
    layer_count: int
    input_layer_count: int
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "output": str(self.output),
            "bytes": self.byte_count,
            "layers": self.layer_count,
            "kbps": self.kbps,
        }


@dataclass(frozen=True)
class PackResult:
    """The result of embedding, extracting or stripping side information."""

    output: Path
    byte_count: int
    """The size of `output`."""
    side_info_byte_count: int
    """The size of the side information that was embedded, extracted or removed."""
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"output": str(self.output), "bytes": self.byte_count}


def trim_side_info(
    side: PathArgument, *, rate: float | None = None, output: PathArgument, force: bool = False
) -> TrimResult:
    """Copy side information without its lossless layer, and the layers that exceed a bitrate.

    Args:
        side: an .iss file, or a mix with embedded side information.
        rate: the maximum bitrate of the whole file, in kbit/s. By default, all lossy layers stay.
        output: the new .iss file.
        force: replace an existing `output`.
    """
    reporter = Reporter()
    input_path, output = parse_path("side", side), parse_path("output", output)
    rate = parse_optional(parse_positive_number, "rate", rate)
    check_outputs([output], [input_path], parse_flag("force", force))
    side_info = parse_side_info_file(read_side_info_bytes(input_path), input_path)
    if rate is None and not side_info.archive:
        raise UsageError(f"{describe_input(input_path)}: has no lossless layer to drop; set `rate`")
    trimmed = trim_to_bitrate(side_info, rate or math.inf)
    layer_count, input_layer_count = len(trimmed.payload.layers), len(side_info.payload.layers)
    if input_layer_count and not layer_count:
        reporter.warn(
            f"no layer fits in {rate:g} kbit/s, so only the model is left, for the Wiener filter"
        )
    byte_count = _write_blocks(output, [pack_side_info(trimmed)])
    kbps = trimmed.compute_kbps(byte_count)
    return TrimResult(output, byte_count, kbps, layer_count, input_layer_count, reporter.warnings)


def embed_side_info(
    mix: PathArgument,
    side: PathArgument | None = None,
    *,
    output: PathArgument,
    force: bool = False,
) -> PackResult:
    """Copy a mix with side information embedded, after verifying that the two match.

    Args:
        mix: a FLAC, WAV, MP3, M4A, Ogg Vorbis or Opus file. Its audio and tags are unchanged.
        side: the side information. By default, the mix's path with the suffix .iss.
        output: the new audio file.
        force: replace an existing `output`.
    """
    # Imported here because the other operations need neither numpy nor FFmpeg.
    from isscodec.api.matching import match_side_info
    from isscodec.audio.decoder_input import open_decoder_input

    reporter = Reporter()
    mix_path, output = parse_path("mix", mix), parse_path("output", output)
    side_info_path = parse_optional(parse_path, "side", side)
    input_paths = [mix_path, side_info_path or get_sidecar_path(mix_path)]
    check_outputs([output], input_paths, parse_flag("force", force))
    with open_decoder_input(mix_path, side_info_path) as decoder_input:
        with decoder_input.read_mix() as input_mix:
            data = match_side_info(decoder_input, input_mix, reporter)[0].side_info_bytes
        blocks = replace_embedded_side_info(decoder_input.mix_file, mix_path, data)
        return PackResult(output, _write_blocks(output, blocks), len(data), reporter.warnings)


def extract_side_info(
    mix: PathArgument, *, output: PathArgument | None = None, force: bool = False
) -> PackResult:
    """Verify the side information that is embedded in a mix, and write it to a file.

    Args:
        mix: an audio file with embedded side information.
        output: the .iss file. By default, the mix's path with the suffix .iss.
        force: replace an existing `output`.
    """
    mix_path, output = parse_path("mix", mix), parse_optional(parse_path, "output", output)
    force, is_implicit = parse_flag("force", force), output is None
    if is_implicit and is_stream(mix_path):
        raise UsageError("`output` is required, because a piped mix has no file name")
    output = output or get_sidecar_path(mix_path)
    check_outputs([output], [mix_path], force, {output: "side"} if is_implicit else None)
    with open_seekable(mix_path) as file:
        data = _require_embedded_side_info(file, mix_path)
    parse_side_info_file(data, mix_path)
    return PackResult(output, _write_blocks(output, [data]), len(data))


def strip_side_info(mix: PathArgument, *, output: PathArgument, force: bool = False) -> PackResult:
    """Copy a mix without its embedded side information.

    Args:
        mix: an audio file with embedded side information. Its audio and tags are unchanged.
        output: the new audio file.
        force: replace an existing `output`.
    """
    mix_path, output = parse_path("mix", mix), parse_path("output", output)
    check_outputs([output], [mix_path], parse_flag("force", force))
    with open_seekable(mix_path) as file:
        data = _require_embedded_side_info(file, mix_path)
        byte_count = _write_blocks(output, replace_embedded_side_info(file, mix_path, b""))
    return PackResult(output, byte_count, len(data))


def _require_embedded_side_info(file: BinaryIO, mix_path: Path) -> bytes:
    if data := read_embedded_side_info(file, mix_path):
        return data
    raise InputError(f"{describe_input(mix_path)}: has no embedded side information")


def _write_blocks(output: Path, blocks: Iterable[bytes]) -> int:
    """Write `output` atomically, and return its size in bytes."""
    with open_atomic_outputs([output]) as (file,):
        return sum(map(file.write, blocks))
