"""Shell completion of stem names, from the side information that the command line names."""

import io
import os
import shlex
from contextlib import suppress
from pathlib import Path

import click

from isscodec.errors import IssError


def _read_stem_names(context: click.Context) -> list[str]:
    """Return no names if the files are not yet typed or cannot be read."""
    from isscodec.audio.embedding.side_info import get_sidecar_path, read_embedded_side_info
    from isscodec.bitstream.chunks import SIGNATURE
    from isscodec.bitstream.preview import read_preview

    # While an option lacks its value, click leaves the arguments unparsed.
    arguments = [context.params.get("mix"), context.params.get("side"), *context.args]
    paths = [Path(os.path.expanduser(item)) for item in arguments if isinstance(item, str | Path)]
    paths = list(filter(os.path.isfile, paths))  # bash splits NAME=VALUE into further arguments
    if len(paths) == 1:
        paths.append(get_sidecar_path(paths[0]))
    for path in filter(os.path.isfile, reversed(paths[:2])):
        with suppress(IssError, OSError), open(path, "rb") as file:
            is_embedded = file.read(len(SIGNATURE)) != SIGNATURE
            file.seek(0)
            source = io.BytesIO(read_embedded_side_info(file, path)) if is_embedded else file
            return [stem.name for stem in read_preview(source).stems]
    return []


def _quote_for_shell(context: click.Context, text: str) -> str:
    """Bash inserts a completion as it is, whereas zsh and fish quote it themselves."""
    variable = f"_{context.find_root().info_name}_COMPLETE".replace("-", "_").upper()
    if os.environ.get(variable) != "bash_complete":
        return text
    return shlex.quote(text)


def _complete(context: click.Context, prefix: str, incomplete: str, suffix: str = "") -> list[str]:
    return [
        _quote_for_shell(context, prefix + name) + suffix
        for name in _read_stem_names(context)
        if name.isprintable() and name.casefold().startswith(incomplete.casefold())
    ]


def complete_stem_name(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    return _complete(context, "", incomplete)


def complete_named_value(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    """For NAME=VALUE."""
    return _complete(context, "", incomplete, "=")


def complete_group(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    """For the last stem of NAME=A,B."""
    if "=" not in incomplete:
        return []
    start = max(incomplete.index("="), incomplete.rfind(",")) + 1
    return _complete(context, incomplete[:start], incomplete[start:])
