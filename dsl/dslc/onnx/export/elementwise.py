"""The IR's elementwise functions, as ONNX's."""

from dslc.ir.types import BOOL
from dslc.onnx.export.draft import Draft
from dslc.onnx.export.steps import Value
from dslc.onnx.operators.arithmetic import FUNCTIONS
from dslc_runtime.errors import DslcError

_OPERATORS = {function: name for name, function in FUNCTIONS.items()}
_OPERATORS |= {"log": "Log", "pow": "Pow", "maximum": "Max", "minimum": "Min"}
_ON_BOOLEANS = {"maximum": "Or", "minimum": "And", "not_equal": "Xor"}


def export_function(draft: Draft, function: str, *operands: Value) -> Value:
    x = operands[-1]
    match function:
        case "where" if x.dtype == BOOL:  # ONNX Runtime's Where takes no booleans
            condition, if_true, _ = operands
            otherwise = draft.combine("And", draft.add("Not", condition), x)
            return draft.combine("Or", draft.combine("And", condition, if_true), otherwise)
        case _ if x.dtype == BOOL and function in _ON_BOOLEANS:
            return draft.combine(_ON_BOOLEANS[function], *operands)
        case "less" | "less_equal" | "equal":
            return draft.combine(_OPERATORS[function], *operands, dtype=BOOL)
        case "not_equal":
            return draft.add("Not", export_function(draft, "equal", *operands))
        case "relu" if x.dtype.kind != "f":
            return draft.combine("Max", x, draft.constant(0, x.dtype))
        case "fmod":
            shape = draft.combine("Div", *operands).shape
            return draft.add("Mod", *operands, shape=shape, fmod=1)
        case "expm1":
            return draft.combine("Sub", draft.add("Exp", x), draft.constant(1, x.dtype))
        case "log1p":
            return draft.add("Log", draft.combine("Add", x, draft.constant(1, x.dtype)))
        case _ if function in _OPERATORS:
            return draft.combine(_OPERATORS[function], *operands, dtype=x.dtype)
    raise DslcError(f"layer {draft.layer!r} uses the function {function}, which ONNX lacks")
