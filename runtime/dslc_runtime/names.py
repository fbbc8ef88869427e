"""What the compiler and the runtime call the programs, and the state that is not a weight.

Weights go by their names in the weights file. Every other name starts with "@".
"""

import json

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


def step_program(phase: int, rows: int, share: int) -> str:
    """A step on a batch of `rows`, of which this process takes `share`."""
    return _of_a_phase("step", phase, rows, share)


def gradient_program(phase: int, rows: int, share: int) -> str:
    return _of_a_phase("gradient", phase, rows, share)


def _of_a_phase(kind: str, phase: int, rows: int, share: int) -> str:
    name = kind if phase == 0 else f"{kind}{phase + 1}"
    return f"{name}_{rows}" if share == rows else f"{name}_{share}_of_{rows}"


def evaluate_program(split: str, rows: int) -> str:
    return f"evaluate_{split}_{rows}"


def predict_program(rows: int) -> str:
    return f"predict_{rows}"


def rows_of(program: str) -> int:
    """Every program's name ends with the size of its batch."""
    return int(program.rpartition("_")[2])
