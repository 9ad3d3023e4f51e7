"""The software versions and the machine that sweep.json records."""

import os
import platform
from importlib.metadata import version
from typing import Any

import av

from isscodec.runtime.source_digest import compute_source_digest

LIBRARIES = ("isscodec", "numpy", "scipy", "numba", "soxr", "av")


def get_versions(perceptual: bool) -> dict[str, str]:
    """The version of everything that can change a result, and the digest of isscodec's source."""
    libraries = (*LIBRARIES, "zimtohrli") if perceptual else LIBRARIES
    return {
        **{name: version(name) for name in libraries},
        "ffmpeg": av.ffmpeg_version_info,
        "codec_digest": compute_source_digest(),
    }


def describe_machine() -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cores": os.cpu_count(),
    }
