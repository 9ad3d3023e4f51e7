"""Fitting how a mix was made from its stems. `fit` is the way in."""
