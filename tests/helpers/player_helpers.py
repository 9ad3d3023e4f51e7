"""Starts Chromium, and records the samples that a page sends to its audio device."""

import base64
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-quic"]  # Playwright disables background traffic

# The recorder runs on the audio thread, so machine load cannot make it drop samples. Its module is
# a blob, which needs a browser context with `bypass_csp`.
RECORDER_SCRIPT = """
const source = `registerProcessor("recorder", class extends AudioWorkletProcessor {
  process([input]) {
    if (input.length) this.port.postMessage(input);
    return true;
  }
});`;
const { addModule } = Worklet.prototype;
Worklet.prototype.addModule = async function (url) {
  await addModule.call(this, URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  return addModule.call(this, url);
};
window.recording = { quanta: [] };
const { connect } = AudioNode.prototype;
AudioNode.prototype.connect = function (destination) {
  if (destination instanceof AudioDestinationNode) {
    const recorder = new AudioWorkletNode(this.context, "recorder", { numberOfOutputs: 0 });
    recorder.port.onmessage = ({ data }) => {
      const isActive = data.some((channel) => channel.some(Boolean));
      if (isActive || recording.quanta.length) recording.quanta.push(data);
    };
    connect.call(this, recorder);
  }
  return connect.call(this, destination);
};
"""
QUANTUM_LENGTH = 128


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_ARGUMENTS)


def wait_for_samples(page: Page, sample_count: int) -> None:
    """Wait until the recording, which starts at the first sound, has `sample_count` more."""
    quantum_count = page.evaluate("recording.quanta.length") + sample_count / QUANTUM_LENGTH
    page.wait_for_function("count => recording.quanta.length >= count", arg=quantum_count)


def read_recording(page: Page) -> np.ndarray:
    """Return the (channels, samples) recorded so far."""
    channel_count, data_url = page.evaluate("""() => new Promise((resolve) => {
        const reader = new FileReader();
        reader.onload = () => resolve([recording.quanta[0].length, reader.result]);
        reader.readAsDataURL(new Blob(recording.quanta.flat()));
    })""")
    samples = np.frombuffer(base64.b64decode(data_url.partition(",")[2]), np.float32)
    return np.hstack(samples.reshape(-1, channel_count, QUANTUM_LENGTH))
