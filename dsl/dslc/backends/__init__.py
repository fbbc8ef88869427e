"""The backends by name: the built-in ones, and those of other packages."""

from importlib.metadata import EntryPoint, entry_points

from dslc.backends.base import Backend
from dslc_runtime.errors import DslcError, did_you_mean

__all__ = ["DEFAULT", "Backend", "backend_class", "get_backend"]

ENTRY_POINTS = "dslc.backends"
DEFAULT = "cpu"
BUILT_IN = {
    "cpu": "dslc.backends.numba:CpuBackend",
    "c": "dslc.backends.c:CBackend",
    "cuda": "dslc.backends.numba:CudaBackend",
    "openvino": "dslc.backends.openvino:OpenVinoBackend",
    "reference": "dslc.backends.reference:ReferenceBackend",
}


def get_backend(name: str, threads: int | None = None, device: str | None = None) -> Backend:
    return backend_class(name)(threads, device)


def backend_class(name: str) -> type[Backend]:
    if name in BUILT_IN:
        built_in: type[Backend] = EntryPoint(name, BUILT_IN[name], ENTRY_POINTS).load()
        return built_in
    points = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    if name not in points:
        raise DslcError(f"there is no backend {name!r}{did_you_mean(name, [*BUILT_IN, *points])}")
    origin = f"the backend {name!r} of another package ({points[name].value})"
    try:
        loaded = points[name].load()
    except Exception as error:
        raise DslcError(f"{origin} cannot be loaded: {error}") from error
    is_backend = isinstance(loaded, type) and issubclass(loaded, Backend)
    if not (is_backend and getattr(loaded, "name", None) == name):
        raise DslcError(f"{origin} must be a subclass of dslc.backends.Backend with that `name`")
    added: type[Backend] = loaded
    return added
