"""Separation metrics, and rate-distortion sweeps of the codec against baselines."""
