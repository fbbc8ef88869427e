"""The named arrays in the host's memory."""

import numpy as np
import pytest

from dslc_runtime.execution.state import HostState


@pytest.mark.parametrize("number", [0.0, -0.0, 1.0])
def test_a_broadcast_number_fills_new_state_and_old(number):
    state, values = HostState(), np.broadcast_to(np.float32(number), (3, 5000))
    state.write("old", np.full(values.shape, 2, np.float32))
    for name in ("new", "old"):
        state.write(name, values)
        assert state.read(name).tobytes() == values.tobytes()


@pytest.mark.parametrize("limit", [0, 1 << 20])
def test_saved_state_comes_back_from_memory_or_from_a_file(limit, monkeypatch):
    monkeypatch.setattr("dslc_runtime.execution.state.MOST_SAVED_IN_MEMORY", limit)
    state = HostState()
    values = {"step": np.array(3), "none": np.zeros((0, 2)), "w": np.arange(9001.0), "on": np.True_}
    for name, array in values.items():
        state.write(name, array)
    with state.saved(values) as restore:
        for _ in range(2):
            for name in values:
                state.view(name)[...] = 0
            restore()
            np.testing.assert_equal(state.arrays, values)
