"""Text formatting for messages: times, counts, and escaping of untrusted text."""

import re

# C0 and C1 controls, Unicode line and paragraph separators, and bidirectional overrides.
CONTROL_CHARACTERS = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
# Surrogates stand for undecodable bytes.
UNPRINTABLE = re.compile(f"[{CONTROL_CHARACTERS}\ud800-\udfff]")
ESCAPED_BYTES = re.compile("[\udc80-\udcff]+")


def decode_system_text(text: str) -> str:
    """Return an argument or file name with its surrogate-escaped bytes decoded as UTF-8."""
    return ESCAPED_BYTES.sub(
        lambda match: match[0].encode(errors="surrogateescape").decode(errors="surrogateescape"),
        text,
    )


def escape_unprintable(text: object) -> str:
    """Return `text` as one line, with backslash escapes for control characters and surrogates."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], decode_system_text(str(text)))


def format_time(seconds: float, decimals: int = 1) -> str:
    """Return minutes and seconds: 83.5 gives `1:23.5`."""
    minutes, remainder = divmod(round(seconds, decimals), 60)
    return f"{minutes:.0f}:{remainder:0{decimals + 3 if decimals else 2}.{decimals}f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as `1,200 bytes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
