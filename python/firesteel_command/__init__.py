"""Starts the native `firesteel` command. It stands apart, so that NumPy is not imported first."""

import os
import sys


def main() -> None:
    packages = os.path.dirname(os.path.dirname(__file__))
    os.execv(os.path.join(packages, "firesteel", "bin", "firesteel"), ["firesteel", *sys.argv[1:]])
