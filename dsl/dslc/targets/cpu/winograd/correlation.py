"""Finds the two-dimensional correlation in a product."""

from dataclasses import dataclass
from itertools import permutations

from dslc.kernels.kernel import Address, Kernel
from dslc.kernels.product import Product
from dslc.sizes import Symbolic, estimate


@dataclass(frozen=True)
class Slide:
    """An outer and an inner loop, of which the image sees only the sum."""

    outer: int
    inner: int


@dataclass(frozen=True)
class Correlation:
    """A convolution's `taps` are its weights, and its inner loops are the short ones.

    In a weight's gradient they are the output's gradient, and the outer loops are the short ones.
    """

    image: Address
    taps: Address
    slides: tuple[Slide, Slide]
    is_gradient: bool
    channel: int  # the loop along which the image is contiguous
    images: tuple[int, ...]  # the image's other loops, which are on the side of the long ones
    column: int  # an outer loop of the taps alone
    filters: tuple[int, ...]  # the others of those
    batch: tuple[int, ...]

    def short(self, slide: Slide) -> int:
        return slide.outer if self.is_gradient else slide.inner

    def long(self, slide: Slide) -> int:
        return slide.inner if self.is_gradient else slide.outer


def find_correlation(kernel: Kernel, product: Product) -> Correlation | None:
    for (image, rows), (taps, columns) in permutations(
        [(product.left, product.rows), (product.right, product.columns)]
    ):
        step = image.offset.coefficient
        slides = [Slide(a, b) for a in rows for b in kernel.inner if step(a) == step(b)]
        sliding = {loop for slide in slides for loop in (slide.outer, slide.inner)}
        channels = [x for x in (*rows, *kernel.inner) if x not in sliding and step(x) == 1]
        if (len(slides), len(sliding), len(channels)) != (2, 4, 1):
            continue
        (channel,), first, second = (
            channels,
            *sorted(slides, key=lambda x: -estimate(step(x.outer))),
        )
        is_gradient = channel in rows
        short, long = (rows, kernel.inner) if is_gradient else (kernel.inner, rows)
        images = tuple(loop for loop in long if loop not in sliding)
        column = min(columns, key=lambda loop: abs(estimate(taps.offset.coefficient(loop))))
        filters = tuple(loop for loop in columns if loop != column)
        is_fixed = not any(isinstance(kernel.sizes[loop], Symbolic) for loop in (*short, column))
        may_stop = images[:1] if is_gradient else ()
        if len(short) == 3 and is_fixed and (not product.ragged or product.ragged.loop in may_stop):
            loops = channel, images, column, filters, product.batch
            return Correlation(image, taps, (first, second), is_gradient, *loops)
    return None
