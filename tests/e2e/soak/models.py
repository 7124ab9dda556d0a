"""The soak's models. Each multiplies IN by a factor, which is new at every reload."""

import numpy as np

from harness import onnx_models, tensor_config
from harness.models import python_models, sequences
from harness.models.ensembles import step

# The models that a request passes through, in order.
STAGES = {
    "onnx": ["onnx"],  # Batches on two instances.
    "fleeting": ["fleeting"],  # The same, and is unloaded now and then.
    "python": ["python"],  # Batches on two workers.
    "quick": ["quick"],  # Has no batcher, so its requests are prefetched.
    "relay": ["python", "relay"],  # Calls `python`. It is left alone, so that a leak adds up.
    "pipeline": ["python", "onnx"],
    "tokens": ["tokens"],  # Answers with IN, IN + 1, ...
    "token_pipeline": ["tokens", "onnx"],
    "sums": ["sums"],  # A running sum that the server keeps.
    "tally": ["tally"],  # A running sum that the worker keeps.
}
ENSEMBLES = ["pipeline", "token_pipeline"]
UNARY = ["onnx", "fleeting", "python", "quick", "relay", "pipeline"]
DECOUPLED = ["tokens", "token_pipeline"]
STATEFUL = ["sums", "tally"]
PYTHON = ["python", "quick", "relay", "tokens", "tally"]
KILLED = [name for name in PYTHON if name != "relay"]
RELOADED = [name for name in STAGES if name != "relay"]

TENSORS = (
    "max_batch_size: 8\n"
    + tensor_config("input", "IN", "INT32", [-1])
    + tensor_config("output", "OUT", "INT32", [-1])
)
BATCHING = (
    "dynamic_batching { max_queue_delay_microseconds: 1000 }\n"
    "instance_group { kind: KIND_CPU count: 2 }\n"
)

# The request parameter `fail` asks for an error. `victim` names a file that gets the worker's
# process id, after which the request never ends.
COMMON = """
def initialize(self, args):
    parameters = json.loads(args["model_config"])["parameters"]
    self.factor = np.int32(parameters["factor"]["string_value"])
    self.sums = {}
    self.open = 0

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
    return [self.respond(request, value(request)) for request in requests]
"""
RELAY = """
async def execute(self, requests):
    return await asyncio.gather(*map(self.relay, requests))

async def relay(self, request):
    call = pb_utils.InferenceRequest(
        model_name="python", inputs=request.inputs(), requested_output_names=["OUT"]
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
    for index in range(options["count"]):
        sender.send(self.respond(request, value(request) + np.int32(index)))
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
    self.sums[key] = value(request) + (0 if starts else self.sums[key])
    ends = flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END
    return self.sums.pop(key) if ends else self.sums[key]
"""
SOURCES = {
    "python": (PLAIN, TENSORS + BATCHING),
    "quick": (PLAIN, TENSORS),
    "relay": (RELAY, TENSORS + "dynamic_batching {}\n"),
    "tokens": (TOKENS, TENSORS + "model_transaction_policy { decoupled: true }\n"),
    "tally": (TALLY, sequences.config("oldest { max_candidate_sequences: 4 }")),
}


def _multiplier(factor):
    tensors = [[onnx_models.tensor(name, "INT32", [-1, -1])] for name in ("IN", "OUT")]
    nodes = [onnx_models.node("Mul", ["IN", "factor"], ["OUT"])]
    return onnx_models.graph(nodes, *tensors, {"factor": np.array(factor, np.int32)})


def write(repository, name, factor):
    """Writes a model, or its update. A model.py stays as it is, for a restart may be reading it."""
    setting = f'parameters {{ key: "factor" value {{ string_value: "{factor}" }} }}\n'
    if name in ENSEMBLES:
        first, second = STAGES[name]
        steps = step(first, {"IN": "IN"}, {"OUT": "half"})
        steps += step(second, {"IN": "half"}, {"OUT": "OUT"})
        plan = f'platform: "ensemble" ensemble_scheduling {{ {steps} }}\n'
        repository.add(name, TENSORS + setting + plan)
    elif name in SOURCES:
        body, config = SOURCES[name]
        if not (repository.path / name).exists():
            repository.add_python(name, "import time" + python_models.source(COMMON + body))
        repository.add(name, f'backend: "python"\n{config}{setting}')
    elif name == "sums":
        config = sequences.config(sequences.state(dims="[-1]"), max_batch_size=2, instances=2)
        repository.add_onnx(name, sequences.summing_graph(factor), config)
    else:
        repository.add_onnx(name, _multiplier(factor), TENSORS + BATCHING)
