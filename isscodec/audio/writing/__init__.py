"""Quantises signals and writes them as audio files."""
