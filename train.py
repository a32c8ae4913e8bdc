"""`yolight train`, on this checkout's `conf/`: `python train.py anchors=face`."""

import sys
from pathlib import Path

from yolight.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]], conf=Path(__file__).resolve().parent / "conf")
