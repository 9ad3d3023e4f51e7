"""The encoder: from stems to side information. Nothing in this package is normative."""
