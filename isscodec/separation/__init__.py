"""Guided source separation of a mix for which there are no clean stems.

`guides/` turns the user's files into source models (`models/`), aligned to the mix by
`alignment/`, and into labels. A method of `methods/` computes one soft mask per source from these,
and `wiener_filter` applies the masks. `pipeline` connects the stages.
"""
