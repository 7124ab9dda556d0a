"""The models. Each multiplies IN by a factor, which is new at every reload."""

from dataclasses import dataclass

import numpy as np

from harness import Repository, onnx_models, tensor_config
from harness.models import python_models, sequences
from harness.models.ensembles import step

# The models that a request passes through, in order.
STAGES = {
    "onnx": ["onnx"],
    "fleeting": ["fleeting"],  # The same. The soak unloads it now and then.
    "steady": ["steady"],  # The same, but keeps its factor, which goes into a sum.
    "python": ["python"],
    "quick": ["quick"],  # Has no batcher, so its requests are prefetched.
    "relay": ["python", "relay"],  # Calls `python`.
    "pipeline": ["python", "onnx"],
    "native_pipeline": ["fleeting", "onnx"],
    "tokens": ["tokens"],  # Answers with IN, IN + 1, ...
    "token_pipeline": ["tokens", "onnx"],
    "sums": ["sums"],  # A running sum that the server keeps.
    "tally": ["tally"],  # A running sum that the worker keeps.
    "sum_pipeline": ["sums", "onnx"],
    "tally_pipeline": ["tally", "onnx"],
    "ordered_pipeline": ["steady", "sums"],  # Its first step may finish out of order.
}
ENSEMBLES = [name for name, stages in STAGES.items() if name not in stages]
KEEPERS = ["sums", "tally"]
DECOUPLED = [name for name, stages in STAGES.items() if "tokens" in stages]
STATEFUL = [name for name, stages in STAGES.items() if set(stages) & set(KEEPERS)]
UNARY = [name for name in STAGES if name not in DECOUPLED + STATEFUL]

TENSORS = tensor_config("input", "IN", "INT32", [-1]) + tensor_config(
    "output", "OUT", "INT32", [-1]
)


@dataclass(frozen=True)
class Settings:
    """Config text, by where it goes."""

    batcher: str = ""  # In dynamic_batching, which is left out if this is empty.
    instances: str = ""  # In the instance_group of models with a batcher or sequences.
    limiter: str = ""  # In every instance_group but relay's, which would starve its own calls.
    ensemble: str = ""  # In ensemble_scheduling.
    strategy: str = ""  # In the sequence_batching of `sums`.
    unary: str = ""  # In the config of each model in UNARY.


# The request parameter `fail` asks for an error. `victim` names a file that gets the worker's
# process id, after which the request never ends. The file $JOURNAL gets a line for each run.
COMMON = """
def initialize(self, args):
    parameters = json.loads(args["model_config"])["parameters"]
    self.factor = np.int32(parameters["factor"]["string_value"])
    self.sums = {}
    self.open = 0
    self.name = args["model_name"]
    self.journal = open(os.environ.get("JOURNAL", os.devnull), "a", buffering=1)

def take(self, request):
    self.journal.write(f"{self.name} {request.request_id()}\\n")
    return value(request)

def options(self, request):
    options = json.loads(request.parameters() or "{}")
    if "victim" in options:
        with open(options["victim"], "w") as file:
            print(os.getpid(), file=file)
        time.sleep(3600)
    return options

def respond(self, request, array):
    if self.options(request).get("fail"):
        return pb_utils.InferenceResponse(error=pb_utils.TritonError("failing as asked"))
    return answer(array * self.factor, parameters={"pid": os.getpid(), "open": self.open})
"""
PLAIN = """
def execute(self, requests):
    return [self.respond(request, self.take(request)) for request in requests]
"""
RELAY = """
async def execute(self, requests):
    return await asyncio.gather(*map(self.relay, requests))

async def relay(self, request):
    call = pb_utils.InferenceRequest(
        model_name="python",
        request_id=request.request_id(),
        inputs=request.inputs(),
        requested_output_names=["OUT"],
    )
    response = await call.async_exec()
    if response.has_error():
        return pb_utils.InferenceResponse(error=response.error())
    return self.respond(request, response.output_tensors()[0].as_numpy())
"""
# With `endless`, a request stays open until it is cancelled.
TOKENS = """
async def execute(self, requests):
    await asyncio.gather(*map(self.stream, requests))

async def stream(self, request):
    options, sender = self.options(request), request.get_response_sender()
    if options.get("fail"):
        return sender.send(self.respond(request, None), FINAL)
    self.open += 1
    first = self.take(request)
    for index in range(options["count"]):
        sender.send(self.respond(request, first + np.int32(index)))
        await asyncio.sleep(0)
    while options.get("endless") and not request.is_cancelled():
        await asyncio.sleep(0.005)
    self.open -= 1
    sender.send(flags=FINAL)
"""
TALLY = """
def execute(self, requests):
    return [self.respond(request, self.add(request)) for request in requests]

def add(self, request):
    key, flags = request.correlation_id(), request.flags()
    starts = flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
    self.sums[key] = self.take(request) + (0 if starts else self.sums[key])
    ends = flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END
    return self.sums.pop(key) if ends else self.sums[key]
"""
SOURCES = {"python": PLAIN, "quick": PLAIN, "relay": RELAY, "tokens": TOKENS, "tally": TALLY}


def _multiplier(factor):
    tensors = [[onnx_models.tensor(name, "INT32", [-1, -1])] for name in ("IN", "OUT")]
    nodes = [onnx_models.node("Mul", ["IN", "factor"], ["OUT"])]
    return onnx_models.graph(nodes, *tensors, {"factor": np.array(factor, np.int32)})


def _scheduling(name, settings):
    if name in ENSEMBLES:
        first, second = STAGES[name]
        steps = step(first, {"IN": "IN"}, {"OUT": "half"})
        steps += step(second, {"IN": "half"}, {"OUT": "OUT"})
        return f'platform: "ensemble" ensemble_scheduling {{ {steps} {settings.ensemble} }}'
    if name == "relay":
        return "dynamic_batching {}"
    count = "count: 1" if name in ("quick", "tokens") else settings.instances or "count: 1"
    group = f"instance_group {{ kind: KIND_CPU {count} {settings.limiter} }}\n"
    if name == "tokens":
        return group + "model_transaction_policy { decoupled: true }"
    if name in KEEPERS:
        kind = sequences.state(dims="[-1]") + settings.strategy if name == "sums" else "oldest {}"
        idle = f"max_sequence_idle_microseconds: {sequences.HOUR_US}"
        return group + f"sequence_batching {{ {idle} {kind} }}"
    if name == "quick" or not settings.batcher:
        return group
    return group + f"dynamic_batching {{ {settings.batcher} }}"


def _config(name, settings):
    rows = 2 if name in STATEFUL else 8  # Few slots, so that sequences wait in the backlog.
    unary = settings.unary if name in UNARY else ""
    return f"max_batch_size: {rows}\n{TENSORS}{_scheduling(name, settings)}\n{unary}\n"


def write(repository, name, factor, settings):
    """Writes a model, or updates the one file that has its factor. A rename does that, because a
    load on demand or a restart may be reading the model."""
    config, changed = _config(name, settings), "config.pbtxt"
    setting = f'parameters {{ key: "factor" value {{ string_value: "{factor}" }} }}\n'
    folder = repository.path / name
    target = Repository(repository.path / ".staging") if folder.exists() else repository
    if name in ENSEMBLES:
        target.add(name, config + setting)
    elif name in SOURCES:
        source = "import time" + python_models.source(COMMON + SOURCES[name])
        target.add_python(name, source, config + setting)
    else:
        graph = sequences.summing_graph(factor) if name == "sums" else _multiplier(factor)
        target.add_onnx(name, graph, config)
        changed = "1/model.onnx"
    (target.path / name / changed).replace(folder / changed)
