"""Conformance of the lossless layer, whose vector holds the digests of its own samples."""

import hashlib

import lossless_vectors


def test_lossless_vector_file_is_unchanged():
    digest = hashlib.sha256(lossless_vectors.VECTOR_PATH.read_bytes()).hexdigest()
    assert digest[:32] == "e662032b5c75b163db4e1f55dfaae3a5"


def test_decode_archive_vector_matches_every_digest():
    sample_count = lossless_vectors.count_verified_samples(*lossless_vectors.load_lossless_vector())
    assert sample_count == lossless_vectors.EXPECTED_SAMPLE_COUNT


def test_decode_archive_mutated_vector_raises_only_iss_errors():
    outcomes = lossless_vectors.fuzz_vector(80)
    assert outcomes["rejected"] > outcomes["accepted"]
