"""The mix and its spectrogram, which guides are aligned to and source models are fitted to."""

from dataclasses import dataclass

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.signal import Signal
from isscodec.errors import InputError
from isscodec.separation.banded_stft import BandedStft
from isscodec.text import format_time

REST = "rest"  # the name of the stem that holds whatever no guide describes
DEFAULT_WINDOW_SECONDS = 4096 / 44100  # tuned
MAX_DURATION_MINUTES = 30  # limits memory, since whole spectrograms are held


def check_duration(display_name: str, seconds: float) -> None:
    if seconds > 60 * MAX_DURATION_MINUTES:
        raise InputError(
            f"{display_name}: is {format_time(seconds, 0)} long, and the limit is "
            f"{MAX_DURATION_MINUTES} minutes; separate it in parts"
        )


@dataclass(frozen=True)
class MixAnalysis:
    mix: Signal
    transform: BandedStft
    spectrogram: Float32Array
    """(frames, bands), scaled to a mean of one."""
    threads: int | None = None

    @classmethod
    def from_signal(
        cls, mix: Signal, transform: BandedStft, threads: int | None = None
    ) -> "MixAnalysis":
        spectrogram = transform.compute_spectrogram(mix, threads)
        return cls(mix, transform, spectrogram / (spectrogram.mean() or 1), threads)

    @property
    def frame_times(self) -> Float64Array:
        """The centre of each frame, in seconds."""
        return self.transform.compute_frame_times(self.mix.length)

    def change_window(self, window_seconds: float) -> "MixAnalysis":
        """Return the analysis of the same mix with another window length."""
        transform = BandedStft.from_duration(window_seconds, self.transform.sample_rate)
        if transform == self.transform:
            return self
        return MixAnalysis.from_signal(self.mix, transform, self.threads)
