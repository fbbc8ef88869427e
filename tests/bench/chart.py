"""Draw the figures of `tests.bench.step --json FILE` as the README's chart.

python -m tests.bench.chart FILE [FILE ...] [--out help/speed.svg]
"""

import argparse
import json
from html import escape
from pathlib import Path

from tests.bench.machine import LABELS, caption, duration
from tests.bench.specs import ROOT, VARIANTS

COLOURS = {"dslc": "#0969da", "eager": "#d4a72c", "compile": "#bf6b3f", "jax": "#8c959f"}
INK, FAINT = "#1f2328", "#59636e"
WIDTH, MARGIN, HEADER, FOOTER = 760, 20, 70, 30
BARS_LEFT, LONGEST_BAR = 130, 400
BAR, GAP = 13, 14  # heights: of a contender, and between specs


def text(x, y, words, size=12, colour=INK, style=""):
    place = f'x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{colour}"'
    return f"<text {place} {style}>{escape(words)}</text>"


def box(x, y, width, height, colour):
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} rx="2" fill="{colour}"/>'


def group(result, top):
    """One spec's bars, as long as their steps per second."""
    times = {name: timing["median"] for name, timing in result["timings"].items()}
    middle = top + BAR * len(times) / 2 + 4
    yield text(MARGIN, middle, result["name"], 14, style='font-weight="600"')
    for row, (name, seconds) in enumerate(times.items()):
        y, length = top + row * BAR, LONGEST_BAR * min(times.values()) / seconds
        yield box(BARS_LEFT, y, max(length, 1), BAR - 2, COLOURS[name])
        yield text(BARS_LEFT + length + 6, y + BAR - 4, duration(seconds), 11, FAINT)
    if result["speedup"]:
        style = 'text-anchor="end" font-weight="600"'
        yield text(WIDTH - MARGIN, middle, f"{result['speedup']:.1f}×", 16, COLOURS["dslc"], style)


def legend(contenders):
    x = BARS_LEFT
    for name in contenders:
        yield box(x, 44, 11, 11, COLOURS[name])
        yield text(x + 16, 54, LABELS[name])
        x += 36 + 7 * len(LABELS[name])
    yield text(WIDTH - MARGIN, 54, "against the best peer", 12, FAINT, 'text-anchor="end"')


def chart(figures):
    title = "Training speed: longer is faster, and the label is the time of a step"
    timed = [name for name in LABELS if any(name in each["timings"] for each in figures["specs"])]
    parts, top = [text(MARGIN, 28, title, 15, style='font-weight="600"'), *legend(timed)], HEADER
    for result in figures["specs"]:
        parts += group(result, top)
        top += BAR * len(result["timings"]) + GAP
    parts.append(text(MARGIN, top + 12, f"Float32. {caption(figures)}", 11, FAINT))
    height = top + FOOTER
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif">'
    )
    background = box(0, 0, WIDTH, height, "#ffffff")  # for pages in a dark theme
    return "\n".join([opening, f"<title>{title}</title>", background, *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figures", type=Path, nargs="+", help="all from one machine")
    parser.add_argument("--variant", choices=VARIANTS, default="standard")
    parser.add_argument("--out", type=Path, default=ROOT / "help" / "speed.svg")
    options = parser.parse_args()
    figures, *others = (json.loads(path.read_text())[options.variant] for path in options.figures)
    figures["specs"] += [result for each in others for result in each["specs"]]
    options.out.write_text(chart(figures), encoding="utf-8")


if __name__ == "__main__":
    main()
