"""Makes the files of this folder. Run it with commit f621b37 installed, and with no other.

What is here already is kept, so a new use can be recorded without touching the rest.
"""

import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path
from unittest.mock import patch

import inputs
import numpy as np
import uses
from safetensors.numpy import load_file, save_file

from dslc_runtime.run_folder import FORMAT, RECORD
from dslc_runtime.training.trainer import Trainer

HERE = Path(__file__).absolute().parent


@contextlib.contextmanager
def in_a_copy():
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(HERE, Path(scratch) / "release")
        with contextlib.chdir(copy):
            yield copy


def stop_halfway(name):
    """SIGTERM comes at step 7, which is within an epoch."""
    advance = Trainer.advance

    def advance_and_signal(trainer, until):
        advance(trainer, until)
        if trainer.progress.step == 7:
            signal.raise_signal(signal.SIGTERM)

    every = "training.checkpoint_every=7"
    with patch.object(Trainer, "advance", advance_and_signal):
        arguments = ["--run", f"specs/{name}.json", "--out", f"stopped/{name}", "--set", every]
        uses.command(*arguments, status=128 + signal.SIGTERM)


def forget_path(folder, scratch):
    """A run records where its data was. That becomes /release/data, as if it had since moved."""

    def moved(text):
        return text.replace(bytes(scratch), b"/release")

    for path in folder.glob("*/*"):
        if path.name == "checkpoint.safetensors":
            tensors = load_file(path)
            record = np.frombuffer(moved(tensors[RECORD].tobytes()), np.uint8)
            save_file({**tensors, RECORD: record}, path)
        else:
            path.write_bytes(moved(path.read_bytes()))


def make_models():
    for name, write in {"data": inputs.write_data, "specs": inputs.write_specs}.items():
        (HERE / name).mkdir()
        write(HERE / name)
    with in_a_copy() as copy:
        for name in inputs.SPECS:
            uses.command("--run", f"specs/{name}.json", "--out", f"finished/{name}")
        for name in uses.STOPPED:
            stop_halfway(name)
        Path("exported").mkdir()
        for name in uses.EXPORTED:
            uses.command("--export", f"finished/{name}", "--out", f"exported/{name}.onnx")
        for folder in ("finished", "stopped", "exported"):
            forget_path(copy / folder, copy)
            shutil.copytree(copy / folder, HERE / folder)


if __name__ == "__main__":
    assert FORMAT == 1, "this is not the release"
    if not (HERE / "data").exists():
        make_models()
    (HERE / "expected").mkdir(exist_ok=True)
    for name in uses.USES:
        if not (path := HERE / f"expected/{name}.json").exists():
            with in_a_copy():
                path.write_text(json.dumps(uses.observe(name, "cpu")) + "\n")
