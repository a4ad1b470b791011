"""Says where the wheel keeps its command, headers and C++ library."""

import argparse
from pathlib import Path

FOLDERS = {
    "--prefix": ("", "the folder that has bin, include and lib"),
    "--cmake-dir": ("lib/cmake/firesteel", "the CMake package, for firesteel_DIR"),
    "--include-dir": ("include", "the headers"),
    "--library-dir": ("lib", "the folder of libfiresteel.so"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m firesteel", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    prefix = Path(__file__).resolve().parent
    for flag, (folder, meaning) in FOLDERS.items():
        choice.add_argument(
            flag, dest="folder", action="store_const", const=prefix / folder, help=meaning
        )
    folder = parser.parse_args().folder
    if not (prefix / "lib").is_dir():
        parser.exit(1, "This is a checkout. Run: cmake --install build/dev --prefix DIR\n")
    print(folder)


if __name__ == "__main__":
    main()
