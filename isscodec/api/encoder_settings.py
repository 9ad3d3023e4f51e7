"""The keywords that `encode`, `encode_files` and `encode_batch` share."""

from collections.abc import Mapping, Sequence
from typing import get_args

from isscodec.arguments import (
    parse_choice,
    parse_finite_number,
    parse_flag,
    parse_named_numbers,
    parse_names,
    parse_numbers,
    parse_optional,
    parse_threads,
)
from isscodec.bitstream.side_info import Mode, Tune
from isscodec.encoder.song import EncoderSettings, check_options


def parse_encoder_settings(
    *,
    rate: float | Sequence[float] | None,
    quality: float | Sequence[float] | None,
    mode: Mode,
    tune: Tune,
    favour: Mapping[str, float] | None,
    voices: Sequence[str],
    as_mixed: bool,
    min_suppression_db: float | None,
    threads: int | None,
    lossless: bool = False,
) -> EncoderSettings:
    """Validate everything that does not depend on the song. Stem names are checked later."""
    settings = EncoderSettings(
        bitrates_kbps=parse_optional(parse_numbers, "rate", rate),
        qualities=parse_optional(parse_numbers, "quality", quality),
        mode=parse_choice("mode", mode, get_args(Mode)),
        tune=parse_choice("tune", tune, get_args(Tune)),
        stem_weights_db=parse_named_numbers("favour", favour),
        threads=parse_threads(threads),
        voices=parse_names("voices", voices),
        lossless=parse_flag("lossless", lossless),
        as_mixed=parse_flag("as_mixed", as_mixed),
        min_suppression_db=parse_optional(
            parse_finite_number, "min_suppression_db", min_suppression_db
        ),
    )
    check_options(settings, [*settings.stem_weights_db, *settings.voices])
    return settings
