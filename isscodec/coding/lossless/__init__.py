"""The normative coder of the lossless layer: docs/format-lossless.md specifies it."""
