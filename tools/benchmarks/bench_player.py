"""Measure iss-play in headless Chromium: time to first sound, waits for stems, and peak memory.

    python tools/benchmarks/bench_player.py MIX SIDE [--play SECONDS] [--seeks COUNT]

Run it twice after a change to the package, because the first run compiles the kernels.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import Page

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from helpers.player_helpers import launch_chromium

TIMEOUT_MS = 600_000
POLL_INTERVAL_MS = 20
SAMPLE_INTERVAL_SECONDS = 2
BROWSER_STARTUP_MS = 3000
COUNT_UNDERRUNS_SCRIPT = """() => {
    window.underrunCount = 0;
    new MutationObserver(() => (underrunCount += waiting.textContent !== ""))
        .observe(waiting, { childList: true });
}"""


def get_cpu_seconds(processes: list[psutil.Process]) -> float:
    total_seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_seconds += sum(process.cpu_times()[:2])
    return total_seconds


def list_browser_processes() -> list[psutil.Process]:
    return [child for child in psutil.Process().children(True) if "chrom" in child.name()]


def get_peak_megabytes(process: psutil.Process) -> float:
    """Return the peak resident set size, which only Linux reports for another process."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


class Stopwatch:
    def __init__(self, server: psutil.Process) -> None:
        self._server = server
        self._start_times = (time.time(), 0.0, get_cpu_seconds(list_browser_processes()))

    def _read_times(self) -> tuple[float, float, float]:
        browser_seconds = get_cpu_seconds(list_browser_processes())
        return time.time(), get_cpu_seconds([self._server]), browser_seconds

    def restart(self) -> None:
        self._start_times = self._read_times()

    def print_interval(self, label: str, divisor: int = 1) -> None:
        pairs = zip(self._read_times(), self._start_times, strict=True)
        wall, server, browser = ((stop - start) / divisor for stop, start in pairs)
        print(
            f"{label:42} wall {wall:6.2f} s  CPU: server {server:6.2f} s, browser {browser:6.2f} s"
        )
        self.restart()


def wait_for_playhead(page: Page, seconds: int) -> None:
    """Wait until 0.1 s after `seconds` has been played. A song may start with digital silence."""
    page.wait_for_function(
        "text => !time.textContent.endsWith(text)",
        arg=f":{seconds % 60:02}.0",
        polling=POLL_INTERVAL_MS,
    )


def seek_and_wait(page: Page, seconds: int) -> None:
    page.evaluate("value => { seek.value = value; seek.oninput(); }", seconds)
    wait_for_playhead(page, seconds)


def get_page_megabytes() -> float:
    processes = list_browser_processes()
    return max(get_peak_megabytes(p) for p in processes if "=renderer" in " ".join(p.cmdline()))


def measure_player(page: Page, server: psutil.Popen, play_seconds: int, seek_count: int) -> None:
    stopwatch = Stopwatch(server)
    url = server.stdout.readline().strip() or sys.exit("iss-play failed")
    stopwatch.print_interval("command to URL")
    page.goto(url, wait_until="commit")
    page.wait_for_function("document.querySelector('#tracks:not([hidden])')")
    page.keyboard.press("Space")
    wait_for_playhead(page, 0)
    stopwatch.print_interval("URL to first sound")

    page.keyboard.press("1")
    seek_and_wait(page, 0)
    stopwatch.print_interval("from there to sound with a stem muted")
    page.evaluate(COUNT_UNDERRUNS_SCRIPT)
    page_megabytes = []  # sampled, because Chromium resets its processes' peaks
    for _ in range(0, play_seconds, SAMPLE_INTERVAL_SECONDS):
        page.wait_for_timeout(1000 * SAMPLE_INTERVAL_SECONDS)
        page_megabytes.append(get_page_megabytes())
    stopwatch.print_interval(
        f"{play_seconds} s of remix, {page.evaluate('underrunCount')} underruns"
    )

    duration = int(page.locator("#seek").get_attribute("max"))
    for index in range(seek_count):
        seek_and_wait(page, duration * (seek_count - index) // (seek_count + 1))
        page_megabytes.append(get_page_megabytes())
    stopwatch.print_interval(f"seek with a stem muted, mean of {seek_count}", seek_count)
    server_megabytes = get_peak_megabytes(server)
    print(f"peak memory: server {server_megabytes:.0f} MB, page {max(page_megabytes):.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mix")
    parser.add_argument("side")
    parser.add_argument("--play", type=int, default=30, help="seconds of playback")
    parser.add_argument("--seeks", type=int, default=4, help="seeks across the song")
    arguments = parser.parse_args()
    command = [sys.executable, "-c", "from isscodec.cli.play import main; main()"]
    command += ["-q", "--no-browser", arguments.mix, arguments.side]
    with launch_chromium() as browser:
        page = browser.new_page(bypass_csp=True)  # the policy forbids Playwright's polling
        page.set_default_timeout(TIMEOUT_MS)
        page.wait_for_timeout(BROWSER_STARTUP_MS)
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                measure_player(page, server, arguments.play, arguments.seeks)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
