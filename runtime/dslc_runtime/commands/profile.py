"""The table that `--profile` prints."""

from collections.abc import Sequence
from typing import Any

from dslc_runtime.console import table
from dslc_runtime.engine import KernelTime

MOST_LAYERS_SHOWN = 4


def profile_fields(times: Sequence[KernelTime]) -> list[dict[str, Any]]:
    """A record for each kernel, the slowest first."""
    total = sum(each.seconds for each in times)
    return [
        {
            "kernel": each.kernel,
            "layers": list(each.layers),
            "seconds": each.seconds,
            "share": each.seconds / total if total else 0.0,
            "gflops": each.flops / each.seconds / 1e9 if each.seconds else 0.0,
            "gb_per_second": each.bytes_moved / each.seconds / 1e9 if each.seconds else 0.0,
        }
        for each in sorted(times, key=lambda each: -each.seconds)
    ]


def profile_lines(times: Sequence[KernelTime]) -> list[str]:
    rows = [
        (
            each["kernel"],
            _listed(each["layers"]),
            f"{each['seconds'] * 1e6:,.2f}",
            f"{each['share']:.1%}",
            f"{each['gflops']:.1f}",
            f"{each['gb_per_second']:.1f}",
        )
        for each in profile_fields(times)
    ]
    total = ("total", "", f"{sum(each.seconds for each in times) * 1e6:,.2f}", "", "", "")
    return table(("kernel", "layers", "time (µs)", "share", "GFLOP/s", "GB/s"), [*rows, total], 2)


def _listed(layers: list[str]) -> str:
    return ", ".join(layers[:MOST_LAYERS_SHOWN]) + ", …" * (len(layers) > MOST_LAYERS_SHOWN)
