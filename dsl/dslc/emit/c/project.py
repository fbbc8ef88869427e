"""Puts the generated files together with the fixed ones that they need."""

import logging
import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from string import Template

from dslc.emit.c.header import print_definitions, print_header
from dslc.emit.c.interface import Compile, choose_prefix, describe_model
from dslc.emit.c.predicting import print_predict, why_no_predicting, why_no_tables
from dslc.emit.c.programs import ModelPrinter
from dslc.emit.c.training import DATA, TrainPrinter, starting_state, why_no_train_command
from dslc.emit.contents import Contents
from dslc.targets.c import FLAGS, CTarget, support_header
from dslc_runtime import run_folder, scripts
from dslc_runtime.storage.files import tensor_bytes
from dslc_runtime.storage.weights import as_state_dict

MOST_BUILTIN_VALUES = 1 << 20  # a compiler takes some seconds over these

_SHARED = ("system", "tensor", "npy", "model_calls")
_MODULES = {
    "predict": (*_SHARED, "predictor", "predictions", "csv", "features"),
    "train": (*_SHARED, "trainer", "dataset", "evaluation", "metrics", "random", "saving"),
}
# The modules that a command needs only if its tables point to one of these functions.
_OPTIONAL = {
    "categories": ("encode_one_hot", "encode_code"),
    "dates": ("encode_dates",),
    "lbfgs": ("search_with_lbfgs",),
    "ngrams": ("encode_ngrams", "encode_ngram_weights"),
    "variations": ("resample", "augment"),
}


def project_files(
    contents: Contents, compiled: Compile, target: CTarget, is_for_host: bool
) -> dict[str, bytes]:
    """`compiled` builds programs that take their batch from the caller."""
    model, plan, dataset = contents.project.model, contents.project.training, contents.dataset
    prefix = choose_prefix(model.name, "".join(_fixed_files().values()))
    interface = describe_model(contents, compiled, prefix, trains=plan is not None)
    printer = ModelPrinter(interface, target)
    threads = {name: printer.useful_threads(each) for name, each in interface.functions.items()}

    own = contents.initial_weights if contents.weights is None else contents.weights
    weights = {**(own or {}), **printer.constant_weights}
    builtin = weights if sum(x.size for x in weights.values()) <= MOST_BUILTIN_VALUES else None
    start = starting_state(plan, dataset) if plan and dataset else {}
    texts = {
        "model.h": print_header(interface, contents, printer.memory, builtin is not None),
        "model.c": printer.source(),
        "vectors.h": support_header(printer.kernels.values()),
        "weights.c": print_definitions(interface, contents, builtin, start),
    }
    if constants := printer.constants_header():
        texts["constants.h"] = constants
    tensors = {}
    if contents.weights is not None:
        tensors[run_folder.WEIGHTS] = as_state_dict(weights, model.aliases)
    if contents.initial_weights is not None:
        tensors[scripts.INITIAL_WEIGHTS] = as_state_dict(contents.initial_weights, model.aliases)

    warn = logging.getLogger("dslc").warning
    if why_not := why_no_predicting(contents.preprocessing):
        warn("the project has no predict command, since %s", why_not)
    else:
        if why_not := why_no_tables(contents.preprocessing):
            warn("the project's predict command takes only .npy files, since %s", why_not)
        texts["predict.c"] = print_predict(
            interface, contents, threads["predict"], builtin is not None
        )
    if dataset and (why_not := why_no_train_command(dataset, contents.preprocessing)):
        warn("the project has no train command, since %s", why_not)
    elif dataset:
        training = TrainPrinter(interface, contents)
        most = max(count for name, count in threads.items() if name != "predict")
        texts["train.c"], tensors[DATA] = training.source(most), training.data

    modules = {
        name: _modules(name, texts[f"{name}.c"]) for name in _MODULES if f"{name}.c" in texts
    }
    texts |= _carried(texts, (module for each in modules.values() for module in each))
    words = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "flags": " ".join(FLAGS),
        "arch": " -march=native" * is_for_host,
        "threads": int(max(threads.values()) > 1),
        "commands": " ".join(modules),
        "rules": "\n".join(
            f"{name}: {name}.o $(MODEL) $(patsubst %,commands/%.o,{' '.join(each)})"
            for name, each in modules.items()
        ),
    }
    texts["Makefile"] = Template(_fixed_files()["Makefile.in"]).safe_substitute(words)
    texts["README.md"] = _readme(words, texts.keys() | tensors.keys() | {"builtin" * bool(builtin)})
    files = {name: text.encode() for name, text in texts.items()}
    return files | {name: tensor_bytes(each) for name, each in tensors.items()}


@cache
def _fixed_files() -> dict[str, str]:
    root = resources.files(__package__) / "files"
    folders = {"": root, "commands/": root / "commands"}
    return {
        lead + file.name: file.read_text("utf-8")
        for lead, folder in folders.items()
        for file in folder.iterdir()
        if file.is_file()
    }


def _modules(command: str, source: str) -> list[str]:
    pointed_to = set(re.findall(r"\.(?:encode|stepper|resample|augment) = (\w+)", source))
    optional = (name for name, functions in _OPTIONAL.items() if pointed_to.intersection(functions))
    return [*_MODULES[command], *optional]


def _carried(generated: Mapping[str, str], modules: Iterable[str]) -> dict[str, str]:
    """These modules, and the fixed headers that they or the generated files include."""
    fixed = _fixed_files()
    headers = {name.rpartition("/")[2]: name for name in fixed if name.endswith(".h")}
    carried = {name: fixed[name] for name in (f"commands/{each}.c" for each in modules)}
    unread = [*generated.values(), *carried.values()]
    while unread:
        for included in re.findall(r'(?m)^#include "(?:.*/)?(.*)"', unread.pop()):
            if (name := headers.get(included)) and name not in carried:
                carried[name] = fixed[name]
                unread.append(fixed[name])
    return carried


def _readme(words: Mapping[str, object], present: set[str]) -> str:
    """A line of the template that starts with `[name]` is kept if the project has that."""
    lines = []
    for line in Template(_fixed_files()["README.md.in"]).substitute(words).splitlines(True):
        needed = re.match(r"\[([\w.]+)\]", line)
        if not needed or needed[1] in present:
            lines.append(line[needed.end() if needed else 0 :])
    return "".join(lines)
