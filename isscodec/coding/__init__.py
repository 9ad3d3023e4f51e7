"""The normative core that encoder and decoder share; docs/format-segments.md specifies it.

It holds the source model, the separation cascade, the entropy coders and their weights. Constants
here are fixed by the format unless marked otherwise. Only the post-filter is not normative.
"""
