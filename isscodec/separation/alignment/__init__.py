"""Alignment of a guide to the mix in time and pitch."""
