"""Reading, splitting and preprocessing data, and writing predictions."""

from dslc_runtime.data.dataset import Dataset
from dslc_runtime.data.dict_rows import sources_of
from dslc_runtime.data.loading import load
from dslc_runtime.data.new_rows import parse_input_arguments, read_inputs
from dslc_runtime.data.predictions import decode_predictions, likeliest_classes, write_predictions
from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.data.request import Input, Need, Request, Settings
from dslc_runtime.data.split import Entry, Scaling, Split

__all__ = [
    "Dataset",
    "Entry",
    "Input",
    "Need",
    "Preprocessing",
    "Request",
    "Scaling",
    "Settings",
    "Split",
    "decode_predictions",
    "likeliest_classes",
    "load",
    "parse_input_arguments",
    "read_inputs",
    "sources_of",
    "write_predictions",
]
