"""The `c` backend: the CPU's kernels, printed as C and built by the user's compiler."""

from dslc import pipeline
from dslc.backends.base import Backend
from dslc.emit.contents import Contents
from dslc.targets.c import CTarget
from dslc.targets.cpu.machine import Machine, host_machine
from dslc_runtime.engine import Engine


class CBackend(Backend):
    name = "c"
    emits = profiles = takes_sizes = takes_vector_bytes = True

    def engine(self, build: pipeline.Build, tf32: bool = False) -> Engine:
        return pipeline.make_engine(build, CTarget(), self.thread_count)

    def why_bfloat16_is_slow(self) -> str | None:
        return host_machine().why_bfloat16_is_slow

    def project_files(self, contents: Contents) -> dict[str, bytes]:
        from dslc.emit.c.project import project_files

        is_for_host = self.vector_bytes is None
        machine = host_machine() if is_for_host else Machine.with_vectors(self.vector_bytes or 0)
        target = CTarget(machine)
        compiled = pipeline.compiler(contents.build_on_batches, target)
        return project_files(contents, compiled, target, is_for_host)
