"""Remixing: per-stem mute, solo, gain and pan, applied to the input mix."""
