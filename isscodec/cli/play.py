"""iss-play: the command line of `isscodec.serve_player`."""

import threading
import webbrowser
from typing import Any

import click

from isscodec.cli import common
from isscodec.cli.console import print_info, print_stdout

EXAMPLES = """\b
Examples:
  iss-play song.flac
  iss-play copy.mp3 song.iss
  iss-play ~/Music --no-browser --port 8765
"""


@click.command("iss-play", cls=common.Command, epilog=EXAMPLES)
@click.argument("mix", type=common.PATH)
@click.argument("side", type=common.PATH, required=False)
@click.option("--port", type=int, default=0, metavar="N", help="TCP port.  [default: a free one]")
@click.option("--no-browser", is_flag=True, help="Print the URL without opening a browser.")
@common.threads_option
@common.quiet_option
def main(no_browser: bool, **options: Any) -> None:
    """Open a mixer for a song's stems in the browser, and serve it until Ctrl-C.

    MIX may be a lossy or resampled copy, or a directory of songs. SIDE defaults to MIX's name with
    .iss, or to what is embedded in MIX. Only this machine can connect, with the printed URL.
    """
    from isscodec.web.player import serve_player

    with serve_player(**options) as server:
        print_stdout(server.url)
        print_info("the player is at this URL; press Ctrl-C to stop it")
        if not no_browser:
            # `webbrowser.open` blocks until exit for some browsers.
            threading.Thread(target=webbrowser.open, args=[server.launch_url], daemon=True).start()
        server.wait()
