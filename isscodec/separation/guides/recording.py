"""What the guides that are recordings of one source share: examples, hums and spoken text."""

from dataclasses import dataclass

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Signal
from isscodec.errors import InputError
from isscodec.separation.alignment.search import DtwSettings, GuideAlignment, align_guide
from isscodec.separation.analysis import DEFAULT_WINDOW_SECONDS, MixAnalysis, check_duration
from isscodec.separation.banded_stft import interpolate_rows


@dataclass(frozen=True)
class Recording:
    """A guide's audio. A subclass that adds `build_models` is a `ModelBuilder`."""

    source_name: str
    display_name: str
    signal: Signal
    """At the mix's sample rate."""

    window_seconds = DEFAULT_WINDOW_SECONDS
    # Tuned: examples of all stems leave under 0.01 unexplained, and 0.03 or more with one missing.
    max_unexplained_ratio = 0.015
    is_dialogue = False

    @property
    def source_names(self) -> list[str]:
        return [self.source_name]

    def _compute_spectrogram(self, analysis: MixAnalysis, semitones: float = 0) -> Float32Array:
        """Return (frames, bands), transposed up by `semitones` and scaled to a mean of one."""
        transform, frequency_ratio = analysis.transform, 2 ** (semitones / 12)
        check_duration(self.display_name, self.signal.length / transform.sample_rate)
        spectrogram = transform.compute_spectrogram(self.signal, analysis.threads, frequency_ratio)
        if not spectrogram.any():
            raise InputError(f"{self.display_name}: is silent; give a guide with audible content")
        return spectrogram / spectrogram.mean()

    def align_to_mix(
        self, analysis: MixAnalysis, window_seconds: float, settings: DtwSettings
    ) -> GuideAlignment:
        analysis = analysis.change_window(window_seconds)
        return align_guide(analysis, self._compute_spectrogram(analysis), settings)

    def warp_spectrogram(self, analysis: MixAnalysis, alignment: GuideAlignment) -> Float32Array:
        """Return the recording's spectrogram at the mix's frames and in the mix's key."""
        spectrogram = self._compute_spectrogram(analysis, alignment.semitones)
        guide_times = alignment.map_to_guide_times(analysis.frame_times)
        return interpolate_rows(spectrogram, guide_times / analysis.transform.hop_seconds)
