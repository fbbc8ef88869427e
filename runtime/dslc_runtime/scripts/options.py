"""The options that `train.py` and `predict.py` share."""

import argparse
from collections.abc import Callable
from pathlib import Path


def common_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.replace("%", "%%"), allow_abbrev=False)
    parser.add_argument("--weights", type=Path, metavar="FILE", help="a safetensors file")
    parser.add_argument("--threads", type=whole_number(1), metavar="N")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--debug", action="store_true", help="show a traceback with an error")
    return parser


def whole_number(least: int, limit: int = 2**31) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (
            text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) < limit
        ):
            wanted = f"a whole number from {least} to {limit - 1}"
            raise argparse.ArgumentTypeError(f"expected {wanted}, and not {text!r:.60}")
        return int(text)

    return parse
