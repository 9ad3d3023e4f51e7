"""Reads the files of guides."""

from contextlib import ExitStack
from dataclasses import dataclass

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import describe_input, open_seekable
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.reading.reader import open_audio
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.errors import InputError

MAX_FILE_MEGABYTES = 8  # a documented limit, for a score or a label track


@dataclass(frozen=True)
class GuideLoader:
    """Opens the inputs of the guides to one mix."""

    mix: AudioFile
    exit_stack: ExitStack
    """Closes the guides' files when the separation has ended."""

    def read_bytes(self, path: PathArgument) -> bytes:
        max_byte_count = MAX_FILE_MEGABYTES * 10**6
        with open_seekable(path) as file:
            data = file.read(max_byte_count + 1)
        if len(data) > max_byte_count:
            raise InputError(
                f"{describe_input(path)}: exceeds the maximum of {MAX_FILE_MEGABYTES} MB for a "
                "score or a label track; check the path"
            )
        return data

    def open_recording(self, path: PathArgument) -> Signal:
        """Return the audio of `path` at the mix's sample rate."""
        return self.register_audio(open_audio(path))

    def register_audio(self, audio: AudioFile) -> Signal:
        """Add `audio` to `exit_stack`, and return it at the mix's sample rate."""
        self.exit_stack.enter_context(audio)
        if audio.sample_rate == self.mix.sample_rate:
            return audio
        return ResampledSignal(audio, audio.sample_rate, self.mix.sample_rate)
