"""How series are cut into windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dslc_runtime.data.expansion import Windows
from dslc_runtime.data.request import TARGET, Request, Settings
from dslc_runtime.engine import Array
from dslc_runtime.errors import did_you_mean, listed
from dslc_runtime.problems import Problem

# The entries that tell values from padding: in a window's history, and among its targets.
OBSERVED = "observed"
COUNTED = "counted"

BOUNDS = ("lower", "upper")  # the outputs that are a forecast's interval


@dataclass(frozen=True)
class Framing:
    """A spec's `data.window`."""

    length: int
    horizon: int = 1
    season: int = 1
    pad: bool = False
    ahead: Sequence[str] = ()
    hold_out_ends: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "Framing | None":
        return cls(**settings.window) if settings.window else None

    def input_windows(self, name: str, starts: Array) -> Windows:
        return Windows(starts, self.length + self.horizon * (name in self.ahead))

    def needs_future(self, series: Sequence[str]) -> str:
        """What to say of series that lack the rows which inputs read ahead."""
        named = f" for the series {listed(series)}" if any(series) else ""
        return (
            f"input {listed(self.ahead)} is known ahead, so the table needs {self.horizon} rows "
            f"after the last value; add them{named}, with the target left empty"
        )

    def problems(self, request: Request) -> Iterator[Problem]:
        inputs, target = [each.name for each in request.inputs], request.needs.get(TARGET)
        for index, name in enumerate(self.ahead):
            path = ("data", "window", "ahead", index)
            if name not in inputs:
                yield Problem(path, f"there is no input {name!r}{did_you_mean(name, inputs)}")
            elif self.pad and name == OBSERVED:
                yield Problem(path, f"{OBSERVED!r} is about the target, which is not known ahead")
        if self.pad and (target is None or list(target.masks) != [COUNTED]):
            yield Problem(
                ("data", "window", "pad"),
                f'targets may be padding, so give each loss on {TARGET!r} "mask": "{COUNTED}"',
            )
        if self.pad and COUNTED in request.settings.columns:
            yield Problem(("data", "columns", COUNTED), "padded windows supply this; remove it")


def is_observed_mask(name: str, settings: Settings) -> bool:
    return name == OBSERVED and bool(settings.window and settings.window.get("pad"))
