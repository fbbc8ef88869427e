"""The `c` backend: the CPU's kernels, printed as C and built by the user's compiler."""

from dslc import pipeline
from dslc.backends.base import Backend
from dslc.targets.c import CTarget
from dslc_runtime.engine import Engine


class CBackend(Backend):
    name = "c"
    profiles = takes_sizes = True

    def engine(self, build: pipeline.Build, tf32: bool = False) -> Engine:
        return pipeline.make_engine(build, CTarget(), self.thread_count)
