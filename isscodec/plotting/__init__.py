"""Plots, drawn with matplotlib (the `plot` extra), which is imported only when one is drawn."""
