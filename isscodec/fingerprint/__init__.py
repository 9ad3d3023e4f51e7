"""Aligning an input mix with the encoded mix, and verifying that it is that mix or a lossy copy.

The fingerprint chunk holds landmarks (`landmarks`, `landmark_chunk`). The encoder selects them
(`extraction`), and the decoder locates and compares them (`offset_search`, `matching`).

The verification chunk holds checksums, band powers and probes (`checksums`, `spectra`,
`verification_chunk`). The encoder selects the probes (`probe_selection`), and the decoder tests
them (`probes`, `verification`).

`alignment.align_mix` runs all of the decoder's steps.
"""
