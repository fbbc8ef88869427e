"""Outside training, Ctrl-C and SIGTERM unwind a command, so that its temporary files go."""

import os
import signal
import sys

import pytest

from tests.training.support import process

SCRIPT = """
import signal, sys, tempfile
from dslc_runtime.console import run_command

number, manner = int(sys.argv[1]), sys.argv[2]
signal.signal(number, signal.SIG_IGN if manner == "ignored" else signal.SIG_DFL)

def work(console):
    with tempfile.TemporaryDirectory(dir="."):
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            if manner == "twice":
                signal.raise_signal(signal.SIGTERM)
                print("tidied")
            if manner == "renamed":  # as DuckDB does
                raise RuntimeError("Query interrupted") from None
            raise

run_command(work, as_json=False, debug=False)
"""
WORDS = {signal.SIGINT: "interrupted\n", signal.SIGTERM: "terminated\n"}


def signalled(number, manner):
    return process(sys.executable, "-c", SCRIPT, int(number), manner)


@pytest.mark.parametrize("manner", ["plain", "renamed"])
@pytest.mark.parametrize("number", WORDS, ids=repr)
def test_the_status_is_the_signals_and_nothing_is_left(number, manner):
    ended = signalled(number, manner)
    assert (ended.status, ended.err, os.listdir()) == (128 + number, WORDS[number], [])


def test_a_second_sigterm_does_not_cut_the_tidying_short():
    ended = signalled(signal.SIGTERM, "twice")
    assert (ended.status, ended.out, os.listdir()) == (143, "tidied\n", [])


def test_an_ignored_signal_stays_ignored():
    signalled(signal.SIGINT, "ignored").succeeded()
