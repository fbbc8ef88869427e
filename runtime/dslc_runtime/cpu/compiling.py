"""Compiles kernels, several at a time."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from numba.core.compiler_lock import global_compiler_lock

from dslc_runtime.cpu.kernel import Kernel
from dslc_runtime.cpu.native.compiler import compile_kernel


def _compile(kernel: Kernel) -> bytes:
    return compile_kernel(kernel.function, kernel.dtypes, kernel.key, kernel.size_count)


def compile_all(kernels: list[Kernel], workers: int, take: Callable[[Kernel, bytes], None]) -> None:
    """`take` gets each one's code, while the workers go on with others."""
    workers = min(workers, len(kernels) // 4)
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if workers < 2 or not may_fork:  # a worker of a `multiprocessing.Pool` may have no children
        for kernel in kernels:
            take(kernel, _compile(kernel))
        return
    context = multiprocessing.get_context("fork")
    # With Numba's lock in hand, no other thread holds anything that the workers use.
    with global_compiler_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*fork\(\)")
        with ProcessPoolExecutor(workers, context, _adopt, (kernels,)) as pool:
            for number, code in enumerate(pool.map(_compile_adopted, range(len(kernels)))):
                take(kernels[number], code)


_adopted: list[Kernel] = []  # in a worker: generated functions cannot be pickled, but are inherited


def _adopt(kernels: list[Kernel]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # or a collection would copy every page that it inherited
    _adopted[:] = kernels
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _compile_adopted(number: int) -> bytes:
    return _compile(_adopted[number])
