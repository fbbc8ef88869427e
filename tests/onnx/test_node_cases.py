"""The `onnx` package's node tests, through `dslc.onnx_backend`."""

import pytest

from tests.onnx.manual import MANUAL
from tests.onnx.node_cases import REFUSED, has_plain_types, node_cases, refusal


def plain_cases():
    return [case for case in node_cases() if has_plain_types(case)]


def refusals(cases, backend):
    """By the cases' names. All are run before any wrong answer fails the test."""
    reasons, wrong = {}, []
    for case in cases:
        try:
            reasons[case.name] = refusal(case, backend)
        except AssertionError:
            wrong.append(case.name)
    assert not wrong, " ".join(wrong)
    return {name: reason for name, reason in reasons.items() if reason}


@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_each_passes_or_is_refused(backend):
    cases = plain_cases()
    assert refusals(cases, backend).keys() == REFUSED
    assert len(cases) > 1000


def test_a_sample_passes_in_kernels():
    for case in plain_cases()[7::60]:
        assert case.name in REFUSED or refusal(case, "cpu") is None


@pytest.mark.slow
def test_other_types_pass_or_are_refused():
    others = [case for case in node_cases() if not has_plain_types(case)]
    # These answers were computed in float16 throughout, or with none of its rounding.
    cases = [
        c
        for c in others
        if not ("expanded" in c.name and ("fp16" in c.name or "float16" in c.name))
    ]
    reasons = refusals(cases, "cpu").values()
    assert all("tensors of type" in reason or "is not a tensor" in reason for reason in reasons)
    assert len(cases) - len(reasons) > 100


def test_the_manual_lists_those_refused():
    text = MANUAL.read_text("utf-8")
    assert [name for name in REFUSED if f"`{name}`" not in text] == []
