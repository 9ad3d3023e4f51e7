"""Signals and transforms."""
