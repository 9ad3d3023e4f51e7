"""Decodes audio files of any supported format into signals with random access."""
