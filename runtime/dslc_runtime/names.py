"""What the compiler and the runtime call the programs, and the state that is not a weight.

Weights go by their names in the weights file. Every other name starts with "@".
"""

import json
from collections.abc import Mapping

from dslc_runtime.cluster import part_of
from dslc_runtime.engine import Call

STEP = "@step"  # steps taken so far
SEED = "@seed"
LOSS = "@loss"  # of a step, before its update
LOSS_SUM = "@loss_sum"  # of each step's loss times its rows, since it was last cleared
DIVERGED = "@diverged"  # 1 + the first step whose loss was not finite, or 0

ORDER = "@order"  # places among the training rows, in the order that the coming steps take them
CURSOR = "@cursor"  # where in ORDER the next batch starts
FIRST_ROW = "@first_row"  # a rank's place in a step's batch, or an evaluated batch's in its split

LEARNING_RATE = "@learning_rate"  # before the schedule
RATE = "@rate"  # after it
PHASE_START = "@phase_start"
PHASE_STEPS = "@phase_steps"
EPOCH_STEPS = "@epoch_steps"
MOMENT = "@optimizer:"  # before the names of an optimizer's state

PREDICTION = "@prediction"  # what the metrics score
COUNTED = "@counted"  # the mask of the metrics

GIVEN = "given"  # stands for a split: the rows to predict on

# The sizes that programs take.
ROWS = "n_rows"  # of this process
TOTAL_ROWS = "n_total"  # of all ranks together


def data(split: str, entry: str) -> str:
    return f"@{split}:{entry}"


def rows(split: str) -> str:
    return f"@rows:{split}"


def expanded(entry: str) -> str:
    return f"@expanded:{entry}"


def window_starts(split: str, entry: str) -> str:
    return f"@starts:{split}:{entry}"


def feature_columns(entry: str) -> str:
    return f"@columns:{entry}"


def feature_codes(entry: str) -> str:
    return f"@codes:{entry}"


def mean(entry: str) -> str:
    return f"@mean:{entry}"


def scale(entry: str) -> str:
    return f"@scale:{entry}"


def moment(kind: str, parameter: str) -> str:
    return f"{MOMENT}{kind}:{parameter}"


def hyperparameter(path: tuple[str | int, ...], form: str) -> str:
    """Such as `@optimizer.0.betas.1:complement`. A block's name may hold a dot."""
    keys = (json.dumps(key) if "." in str(key) else str(key) for key in path)
    return f"@{'.'.join(keys)}" + ("" if form == "value" else f":{form}")


def gradient(parameter: str) -> str:
    return f"@gradient:{parameter}"


def output(layer: str) -> str:
    return f"@output:{layer}"


def term_total(term: int) -> str:
    return f"@total:{term}"


def term_count(term: int) -> str:
    return f"@count:{term}"


def step_program(kind: str, phase: int, rows: int, rank: int = 0, ranks: int = 1) -> Call:
    """A "step" or a "gradient" on a batch of `rows`, or on one rank's part of it."""
    name = kind if phase == 0 else f"{kind}{phase + 1}"
    if ranks == 1 or rows < ranks:  # each rank then takes the whole batch, and adds nothing up
        return Call(name, ((ROWS, rows),))
    return Call(f"{name}_on_ranks", ((ROWS, len(part_of(rows, rank, ranks))), (TOTAL_ROWS, rows)))


def evaluate_program(split: str, rows: int) -> Call:
    return Call(f"evaluate_{split}", ((ROWS, rows),))


def predict_program(rows: int, open_sizes: Mapping[str, int]) -> Call:
    return Call("predict", ((ROWS, rows), *open_sizes.items()))


def with_rows(call: Call) -> str:
    """Such as `step_32`."""
    return f"{call.name}_{dict(call.sizes)[ROWS]}"
