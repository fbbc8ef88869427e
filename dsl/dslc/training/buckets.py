"""Adding tensors up over the ranks of a job, in few messages."""

from collections.abc import Iterator, Sequence

from dslc.ir import Node, layer_scope, ops
from dslc.ir.primitives.repeat import Sweep

# A message costs some microseconds however short it is, and packing one costs a copy. So small
# tensors travel together, and those that fill a bucket travel alone, from where they lie.
BUCKET_ELEMENTS = 1 << 15
MOST_PARTS = 16


def sum_over_ranks(tensors: Sequence[Node], sweeps: Sequence[Sweep | None]) -> list[Node]:
    """Each tensor's sum over all ranks, in its loop over copies if it has one. One dtype only."""
    pairs = list(zip(tensors, sweeps, strict=True))
    sums: dict[tuple[Node, Sweep | None], Node] = {}
    with layer_scope("all_reduce"):
        for sweep in dict.fromkeys(sweeps):
            for bucket in _buckets([x for x, each in dict.fromkeys(pairs) if each == sweep]):
                packed = ops.concat([ops.reshape(x, [-1]) for x in bucket], 0)
                total, start = ops.all_reduce("add", packed, sweep), 0
                for x in bucket:
                    sums[x, sweep] = ops.reshape(total[start : start + x.size], x.shape)
                    start += x.size
    return [sums[pair] for pair in pairs]


def _buckets(tensors: list[Node]) -> Iterator[list[Node]]:
    bucket: list[Node] = []
    for x in sorted(tensors, key=lambda x: x.size):
        full = sum(part.size for part in bucket) + x.size > BUCKET_ELEMENTS
        if bucket and (full or len(bucket) == MOST_PARTS):
            yield bucket
            bucket = []
        bucket.append(x)
    yield bucket
