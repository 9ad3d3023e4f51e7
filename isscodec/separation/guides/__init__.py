"""The guide types, one module each, and their file parsers. `base` has the protocols."""
