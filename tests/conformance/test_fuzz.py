import re
import subprocess
import sys
from pathlib import Path
from random import Random

from fuzz_seeds import add_extension_chunks
from mutations import mutate_file
from vectors import load_vector

from isscodec.bitstream.chunks import read_chunks
from isscodec.bitstream.container import parse_side_info
from isscodec.bitstream.mixing import parse_mixing
from isscodec.bitstream.side_info import EXTENSION_NAMES
from isscodec.errors import IssError

FUZZ_SCRIPT = Path(__file__).parents[2] / "tools" / "conformance" / "fuzz.py"


def test_fuzz_mutated_files_decode_or_are_rejected():
    command = [sys.executable, FUZZ_SCRIPT, "--cases", "150"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    decoded_count, rejected_count, failed_count = map(int, re.findall(r"\d+", process.stdout))
    assert decoded_count > 20 and rejected_count > 20 and not failed_count


def test_mutate_file_extended_seed_changes_every_extension_chunk():
    data = add_extension_chunks(*load_vector("unusual-master-bus"))
    side_info, rng, changed_types = parse_side_info(data), Random(0), set()
    assert parse_mixing(side_info).studio.returns
    for _ in range(100):
        try:
            chunks = read_chunks(mutate_file(data, rng))[0]
        except IssError:
            continue
        changed_types |= {
            chunk.chunk_type
            for chunk in chunks
            if chunk.body and chunk.body != side_info.extensions.get(chunk.chunk_type, chunk.body)
        }
    assert changed_types == set(EXTENSION_NAMES)
