"""Parametric models of a source's spectrogram. `base` has the protocol."""
