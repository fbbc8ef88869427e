"""Adding tensors up over the ranks of a job, in few messages."""

from collections.abc import Iterator, Sequence

from dslc.ir import Node, layer_scope, ops

# A message costs some microseconds however short it is, and packing one costs a copy. So small
# tensors travel together, and those that fill a bucket travel alone, from where they lie.
BUCKET_ELEMENTS = 1 << 15
MOST_PARTS = 16


def sum_over_ranks(tensors: Sequence[Node]) -> list[Node]:
    """Each tensor's sum over all ranks. They must have one dtype."""
    sums: dict[Node, Node] = {}
    with layer_scope("all_reduce"):
        for bucket in _buckets(list(dict.fromkeys(tensors))):
            total = ops.all_reduce("add", ops.concat([ops.reshape(x, [-1]) for x in bucket], 0))
            start = 0
            for x in bucket:
                sums[x] = ops.reshape(total[start : start + x.size], x.shape)
                start += x.size
    return [sums[x] for x in tensors]


def _buckets(tensors: list[Node]) -> Iterator[list[Node]]:
    bucket: list[Node] = []
    for x in sorted(tensors, key=lambda x: x.size):
        full = sum(part.size for part in bucket) + x.size > BUCKET_ELEMENTS
        if bucket and (full or len(bucket) == MOST_PARTS):
            yield bucket
            bucket = []
        bucket.append(x)
    yield bucket
