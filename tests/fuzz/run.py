"""Runs each fuzzer for a while, on seeds made from the committed archives."""

import argparse
import io
import json
import re
import struct
import subprocess
import zipfile
from pathlib import Path

ARCHIVES = Path(__file__).parents[1] / "data" / "archives"


def without_checksums(path):
    """A checksum of 0 is not verified, so mutations reach what lies behind it."""
    whole = bytearray(path.read_bytes())
    for entry in re.finditer(b"PK\1\2", whole):
        whole[entry.start() + 16 : entry.start() + 20] = bytes(4)
    return bytes(whole)


def make_seeds():
    seeds = {"archive": [], "expression": [], "program": [], "tensors": []}
    for path in ARCHIVES.glob("*/*.pt2"):
        seeds["archive"].append(without_checksums(path))
        with zipfile.ZipFile(path) as archive:
            program = archive.read(f"{path.stem}/models/model.json")
        seeds["program"].append(program)
        seeds["expression"] += set(re.findall(b'"expr_str": "([^"]*)"', program))
        seeds["expression"] += [guard.encode() for guard in json.loads(program)["guards_code"]]
    seeds["expression"].append(b"1 if 2 < math.trunc(1.5 * s0) ** 2 % 4 <= max(s1 // 3, 7) else 0")
    for path in ARCHIVES.glob("*/*.npz"):
        packed = io.BytesIO()
        with (
            zipfile.ZipFile(path) as old,
            zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new,
        ):
            array = old.read(old.namelist()[-1])
            new.writestr("x.npy", array)
        swapped = array.replace(b"False", b"True ").replace(b"'<", b"'>")
        seeds["tensors"] += [without_checksums(path), packed.getvalue(), array, swapped]
    header = b'{"__metadata__":{"a":"b"},"x":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}'
    seeds["tensors"].append(struct.pack("<Q", len(header)) + header + bytes(8))
    return seeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the fuzzers were built")
    parser.add_argument("--seconds", type=int, default=60, help="for each fuzzer")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    arguments = parser.parse_args()
    for name, seeds in make_seeds().items():
        if arguments.only and name not in arguments.only:
            continue
        corpus = arguments.folder / f"corpus_{name}"
        corpus.mkdir(exist_ok=True)
        for number, seed in enumerate(seeds):
            (corpus / f"seed_{number}").write_bytes(seed)
        options = [f"-max_total_time={arguments.seconds}", f"-artifact_prefix={corpus}_"]
        fuzzer = arguments.folder / f"fuzz_{name}"
        subprocess.run(
            [fuzzer, corpus, "-timeout=10", "-verbosity=0", "-print_final_stats=1", *options],
            check=True,
        )


if __name__ == "__main__":
    main()
