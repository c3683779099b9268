"""Run `wcst compare` as `python evaluation/compare.py`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # import the checkout, even if not installed
    from evaluation.cli import main

    sys.exit(main(["compare", *sys.argv[1:]]))
