"""Guided separation of an audio file into stem files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isscodec.api.reporting import ProgressCallback, Reporter, replace_non_finite
from isscodec.arguments import (
    PathArgument,
    check_type,
    parse_bits,
    parse_choice,
    parse_flag,
    parse_optional,
    parse_path,
    parse_threads,
)
from isscodec.audio.inputs import STDIO_PATH, describe_input, is_stream
from isscodec.audio.names import normalise_name
from isscodec.audio.outputs import check_outputs
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.directories import AUDIO_SUFFIX
from isscodec.audio.songs.name_hints import MIX_NAMES
from isscodec.audio.writing.files import build_stem_paths, get_default_stem_directory, write_stems
from isscodec.audio.writing.formats import AudioFormat
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.energy import compute_energy
from isscodec.errors import UsageError
from isscodec.separation.guides.base import Guidance, Guide
from isscodec.separation.guides.loading import GuideLoader
from isscodec.separation.pipeline import SeparationPipeline

FORMAT_NAMES = ("wav", "flac", "aiff")


@dataclass(frozen=True)
class SeparatedStem:
    name: str
    path: Path
    energy_fraction: float
    """This stem's energy over the sum of all stems' energies."""


@dataclass(frozen=True)
class SeparateResult:
    stems: tuple[SeparatedStem, ...]
    sample_rate: int
    length: int
    """In samples."""
    clipped_sample_counts: Mapping[str, int]
    """By stem name, the number of samples that were clipped at full scale."""
    moved_sample_counts: Mapping[str, int]
    """By stem name, the number of samples whose excess over full scale went to other stems."""
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """Return what `iss-separate --json` prints."""
        stems = [
            {"name": stem.name, "file": str(stem.path), "share": stem.energy_fraction}
            for stem in self.stems
        ]
        return replace_non_finite(
            {
                "stems": stems,
                "sample_rate": self.sample_rate,
                "length": self.length,
                "clipped": dict(self.clipped_sample_counts),
                "moved": dict(self.moved_sample_counts),
            }
        )


def _parse_guides(value: Sequence[Guide]) -> tuple[Guide, ...]:
    check_type("guides", value, (list, tuple), "a list of guides")
    for index, guide in enumerate(value):
        if isinstance(guide, type) or not isinstance(guide, Guide):
            raise UsageError(
                f"item {index} of `guides` must be a guide such as ScoreGuide(path), "
                f"got {type(guide).__name__}"
            )
    if not value:
        raise UsageError("`guides` is empty; give at least one, such as ScoreGuide(path)")
    return tuple(value)


def _choose_output_directory(output_path: Path | None, mix_path: Path) -> Path:
    directory = output_path or get_default_stem_directory(mix_path)
    if is_stream(directory) or (AUDIO_SUFFIX.search(directory.name) and not directory.is_dir()):
        raise UsageError(
            f"{directory}: there are several stems to write, so `output` must name a directory"
        )
    return directory


def _build_output_paths(directory: Path, names: list[str], format_name: str) -> dict[str, Path]:
    """A stem with a name in `MIX_NAMES` gets a suffix, or the encoder would read it as the mix."""
    file_names = [f"{name} stem" if normalise_name(name) in MIX_NAMES else name for name in names]
    paths = build_stem_paths(directory, file_names, format_name)
    return dict(zip(names, paths.values(), strict=True))


def _find_other_audio_files(directory: Path, known_paths: Iterable[Path]) -> list[Path]:
    """Find audio that the encoder would read as a stem, such as the output of an earlier run."""
    known_keys = {normalise_name(os.path.realpath(path)) for path in known_paths}
    return [
        path
        for path in sorted(directory.iterdir())
        if AUDIO_SUFFIX.search(path.name)
        and normalise_name(os.path.realpath(path)) not in known_keys
    ]


def _accumulate_energies(
    blocks: Iterator[dict[str, Float32Array]], energies: dict[str, float]
) -> Iterator[dict[str, Float32Array]]:
    """Yield `blocks` unchanged, and add each stem's energy to `energies`."""
    for block in blocks:
        for name, samples in block.items():
            energies[name] += compute_energy(samples)
        yield block


def separate_file(
    mix: PathArgument,
    guides: Sequence[Guide],
    *,
    output: PathArgument | None = None,
    bits: int | str | None = None,
    format: str | None = None,
    threads: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> SeparateResult:
    """Separate the audio file `mix` into one file per source, as `iss-separate` does.

    Args:
        mix: The audio file, or "-" for standard input.
        guides: Any combination of `ScoreGuide`, `ExampleGuide`, `HumGuide`, `TextGuide`,
            `LabelGuide` and `VersionGuide`. What they do not describe goes to the stem `rest`,
            so the stems sum to the mix.
        output: The directory to write to. The default is the mix's name with `-stems`.
        bits: 16, 24 or "float". The default is the mix's sample format.
        format: "wav" (the default), "flac" or "aiff".
        threads: The number of threads, which does not affect the result.
        force: Replace the unmodified outputs of an earlier separation.
        progress: Called during the stages "fitting" and "separating".

    Raises:
        UsageError: An argument is invalid, or a `TextGuide` cannot run espeak-ng.
        InputError: An input is unreadable or exceeds a limit, or a guide does not match the mix.
        OutputError: An output exists or cannot be written.
    """
    reporter = Reporter(progress)
    mix_path, guides = parse_path("mix", mix), _parse_guides(guides)
    directory = _choose_output_directory(parse_optional(parse_path, "output", output), mix_path)
    format_name = "wav" if format is None else parse_choice("format", format, FORMAT_NAMES)
    sample_format, threads = parse_bits(bits), parse_threads(threads)
    force = parse_flag("force", force)
    input_paths = [mix_path, *(path for guide in guides for path in guide.input_paths)]
    if input_paths.count(STDIO_PATH) > 1:
        raise UsageError("only one input can be -, standard input; give paths for the others")

    with ExitStack() as exit_stack:
        audio = exit_stack.enter_context(open_audio(mix_path))
        loader = GuideLoader(audio, exit_stack)
        guidance = sum((guide.load_guidance(loader) for guide in guides), Guidance())
        pipeline = SeparationPipeline(
            audio, audio.sample_rate, describe_input(mix_path), guidance, reporter.warn, threads
        )
        paths = _build_output_paths(directory, pipeline.list_stem_names(), format_name)
        check_outputs(
            paths.values(), input_paths, force, dict.fromkeys(paths.values(), "separated")
        )
        audio_format = AudioFormat(
            format_name,
            audio.sample_rate,
            audio.channel_count,
            audio.length,
            sample_format or audio.sample_format,
            output_type="separated",
            channel_layout=audio.channel_layout,
        )
        duration, energies = audio.length / audio.sample_rate, dict.fromkeys(paths, 0.0)
        blocks = pipeline.separate_mix(reporter.start_stage("fitting", duration=duration))
        clipping = write_stems(
            _accumulate_energies(blocks, energies),
            paths,
            dict.fromkeys(paths, audio_format),
            audio,
            progress=reporter.start_stage("separating", duration=duration),
        )

    reporter.report_overs(clipping)
    for path in _find_other_audio_files(directory, [*paths.values(), mix_path]):
        reporter.warn(f"{path}: is not one of these stems; move it before encoding the directory")
    total_energy = sum(energies.values()) or 1
    return SeparateResult(
        stems=tuple(
            SeparatedStem(name, path, energies[name] / total_energy) for name, path in paths.items()
        ),
        sample_rate=audio.sample_rate,
        length=audio.length,
        clipped_sample_counts=dict(clipping.clipped),
        moved_sample_counts=dict(clipping.moved),
        warnings=reporter.warnings,
    )
