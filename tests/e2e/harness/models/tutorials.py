"""A request to the models of tests/tutorials, and its answer."""

from ..paths import ROOT

TUTORIALS = ROOT / "tests/tutorials"
REQUEST = {
    "inputs": [
        {"name": "prompt", "datatype": "BYTES", "shape": [1, 1], "data": ["a café"]},
        {"name": "style", "datatype": "BYTES", "shape": [1, 1], "data": ["short"]},
        {"name": "language", "datatype": "BYTES", "shape": [1, 1], "data": ["en"]},
        {"name": "temperature", "datatype": "FP32", "shape": [1, 1], "data": [0.75]},
        {"name": "steps", "datatype": "INT8", "shape": [1, 1], "data": [-20]},
    ]
}
OUTPUTS = [
    {"name": "prompt", "datatype": "BYTES", "shape": [1], "data": ["A CAFÉ"]},
    {"name": "style", "datatype": "BYTES", "shape": [1], "data": ["short"]},
    {"name": "language", "datatype": "BYTES", "shape": [1], "data": ["en"]},
    {"name": "temperature", "datatype": "FP64", "shape": [1, 1], "data": [0.75]},
    {"name": "steps", "datatype": "INT16", "shape": [1, 1], "data": [-20]},
]
