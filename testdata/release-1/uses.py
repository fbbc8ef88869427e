"""What users do with the release's files. Each use runs in a copy of this folder, by public
interfaces alone, and returns what it saw."""

import csv
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from dslc.cli import main

NEW_ROWS = {
    "classifier": "data/new_plants.csv",
    "regression": "data/new_rents.csv",
    "forecast": "data/new_sales.csv",
    "vocabulary": "data/new_ratings.csv",
    "images": "data/new_stripes",
    "text": "data/new_words.txt",
    "blocks": "data/new_points.npy",
    "phases": "data/new_points.npy",
    "version_0": "data/two_points.npy",
}
STOPPED = ("classifier", "forecast", "images", "text", "blocks", "phases")
EXPORTED = ("classifier", "regression", "forecast", "blocks")


def command(*arguments, status=0):
    out, err = StringIO(), StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            assert stop.code == status, err.getvalue()
    return out.getvalue()


def script(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def data_root(name):
    return [] if name == "version_0" else ["--set", f"data.root={Path('data').absolute()}"]


def outcome(printed):
    """What a run printed under --json, and what it left in its folder."""
    fields = json.loads(printed)
    assert {"data", "compile", "train"} <= fields.pop("seconds").keys()
    folder = Path(fields["out"])
    with (folder / "history.csv").open() as history:
        fields["history"] = list(csv.DictReader(history))
    for name in ("spec.json", "run.json", "checkpoint.safetensors", "report.html"):
        assert (folder / name).is_file(), name
    return {**fields, "weights": load_file(folder / "weights.safetensors")}


def predictions(model, name, backend):
    return command("--predict", model, "--input", NEW_ROWS[name], "--backend", backend)


def predict(name, backend):
    arguments = ["--predict", f"finished/{name}", "--input", NEW_ROWS[name], "--backend", backend]
    command(*arguments, "--out", "all.npz")
    with np.load("all.npz") as outputs:
        found = {"npz": dict(outputs), "csv": command(*arguments)}
    return {**found, "json": json.loads(command(*arguments, "--json"))["predictions"]}


def resume(kind, name, backend):
    """A finished run takes no more steps, and is only scored."""
    folder = f"{kind}/{name}"
    options = ["--resume", "--json", "--backend", backend, *data_root(name)]
    found = outcome(command("--run", folder, *options))
    return {**found, "csv": predictions(folder, name, backend)}


def resume_by_spec(name, backend):
    options = ["--out", f"stopped/{name}", "--resume", "--json", "--backend", backend]
    return outcome(command("--run", f"specs/{name}.json", *options))


def fine_tune(name, backend):
    options = ["--out", "tuned", "--json", "--backend", backend, *data_root(name)]
    found = outcome(command("--run", f"finished/{name}", *options))
    return {**found, "csv": predictions("tuned", name, backend)}


def train(name, backend):
    spec = f"specs/{name}.json"
    log = command("--run", spec, "--out", "new", "--backend", backend)
    return {"check": command("--check", spec), "log": log, "csv": predictions("new", name, backend)}


def start_from(weights, backend):
    options = ["--weights", weights, "--out", "new", "--json", "--backend", backend]
    return outcome(command("--run", "specs/blocks.json", *options))


def read_onnx(name, backend):
    return predictions(f"exported/{name}.onnx", name, backend)


def export(name, backend):
    """The file's interface, and its numbers in ONNX Runtime."""
    import onnxruntime

    command("--export", f"finished/{name}", "--out", "new.onnx")
    session = onnxruntime.InferenceSession("new.onnx")
    feeds = {}
    for entry in session.get_inputs():
        shape = [size if isinstance(size, int) else 2 for size in entry.shape]
        dtype = entry.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
        feeds[entry.name] = (np.arange(np.prod(shape)) % 5).reshape(shape).astype(dtype)
    metadata = session.get_modelmeta().custom_metadata_map
    names = [entry.name for entry in session.get_outputs()]
    return {
        "inputs": {entry.name: [entry.type, entry.shape] for entry in session.get_inputs()},
        "outputs": dict(zip(names, session.run(None, feeds), strict=True)),
        "metadata": {
            key: json.loads(metadata[key])
            for key in ("class_names", "categories", "alphabet")
            if key in metadata
        },
        "csv": predictions("new.onnx", name, backend),
    }


def generate(backend):
    arguments = ["--predict", "finished/text", "--generate", 12, "--prompt", "the ca"]
    fields = json.loads(command(*arguments, "--backend", backend, "--json"))
    return {key: fields[key] for key in ("prompt", "tokens", "text")}


def inspect(backend):
    """The actions and options whose output is for people: only that they are still taken."""
    run, rows = "finished/blocks", ["--input", f"x={NEW_ROWS['blocks']}", "--backend", backend]
    assert command("--graph", run).startswith("digraph")
    for program in ("step", "gradient", "evaluate", "predict"):
        assert command("--dump-ir", "specs/phases.json", "--program", program)
    passes = "canonicalize shape_inference constant_folding common_subexpressions dead_code"
    for name in [*passes.split(), "layout", "fusion", "memory_planning", "lowering"]:
        assert command("--dump-ir", run, "--program", "predict", "--after", name)
    assert "body" in command("--check", "specs/blocks.json", "--summary")
    assert "properties" in command("--schema") and command("--version")
    command("--init", "data/plants.csv", "--target", "species", "--out", "first.json")
    assert command("--check", "first.json").startswith("OK")
    assert json.loads(command("--check", "absent.json", "--json", status=1))["error"]
    command("--predict", status=2)
    command("--predict", run, *rows, "--threads", 1, "--trace", "trace", "--out", "y.npy")
    traced = {path.name: np.load(path)[:2] for path in sorted(Path("trace").glob("*.npy"))}
    return {"npy": np.load("y.npy"), "trace": traced}


def emit(model, name):
    printed = command("--emit", model, "--out", "project")
    return [printed, script("project/predict.py", "--input", NEW_ROWS[name])]


def emit_and_resume(name, backend):
    """Every option of the emitted scripts."""
    command("--emit", f"specs/{name}.json", "--out", "project", "--ranks", 2, "--backend", backend)
    Path("data").rename("moved")
    run, rows = f"stopped/{name}", NEW_ROWS[name].replace("data", "moved")
    training = ["project/train.py", "--data-root", "moved", "--threads", 1, "--debug"]
    found = {"resumed": outcome(script(*training, "--out", run, "--resume", "--json"))}
    weights = ["--weights", f"finished/{name}/weights.safetensors"]
    found["log"] = script(*training, "--out", "new", *weights)
    predicting = ["project/predict.py", "--input", rows, "--threads", 1]
    found["json"] = json.loads(script(*predicting, "--run", f"finished/{name}", "--json"))
    script(*predicting, *weights, "--out", "y.csv")
    script("project/selftest.py")
    return {**found, "csv": Path("y.csv").read_text("utf-8")}


def program(path, backend):
    return json.loads(script(path, backend))


def each(label, use, names):
    return {f"{label}-{name}": partial(use, name) for name in names}


ON_ANY_BACKEND = {
    **each("predict", predict, NEW_ROWS),
    **each("evaluate", partial(resume, "finished"), NEW_ROWS),
    **each("resume", partial(resume, "stopped"), STOPPED),
    **each("resume_by_spec", resume_by_spec, ["forecast", "blocks"]),
    **each("fine_tune", fine_tune, ["regression", "forecast", "vocabulary", "blocks"]),
    # The release scaled all of a file's series alike, which a new run must not repeat.
    **each("train", train, [name for name in NEW_ROWS if name != "forecast"]),
    "start_from-checkpoint": partial(start_from, "stopped/blocks/checkpoint.safetensors"),
    "start_from-onnx": partial(start_from, "exported/blocks.onnx"),
    **each("read_onnx", read_onnx, EXPORTED),
    **each("export", export, [name for name in NEW_ROWS if name != "version_0"]),
    "generate": generate,
    "inspect": inspect,
    "program-with_api": partial(program, "with_api.py"),
    "program-with_plugins": partial(program, "plugins/with_plugins.py"),
}
COMPILED = {
    "emit-forecast": lambda _: emit("finished/forecast", "forecast"),
    "emit-onnx": lambda _: emit("exported/classifier.onnx", "classifier"),
    **each("emit_and_resume", emit_and_resume, ["classifier", "blocks"]),
}
USES = ON_ANY_BACKEND | COMPILED


def observe(name, backend):
    """A use's result, in JSON's types."""
    return json.loads(json.dumps(USES[name](backend), default=np.ndarray.tolist))
