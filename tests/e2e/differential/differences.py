"""Every difference that is allowed, with its ground. Any other is a bug in Thalassa."""

from dataclasses import dataclass
from enum import Enum


class Ground(Enum):
    DESIGN = "The design's table of differences has it"
    BAD_REQUEST = "Required: a bad request gets a 4xx or the matching gRPC status"
    CAUSE_AND_FIX = "Required: an error names its cause and the fix"
    FEATURE = "Required as a feature that Triton lacks"
    WRONG_DATA = "Not required, but Triton reports what is false"


@dataclass(frozen=True)
class OnPurpose:
    ground: Ground
    row: str  # How its row in docs/reference/compatibility.md starts.


@dataclass(frozen=True)
class NewerTriton:
    change: str  # What Triton 2.73, which Thalassa follows, does and the oracle does not yet.


Difference = OnPurpose | NewerTriton

BROKEN_JSON = OnPurpose(Ground.DESIGN, "Broken JSON or a wrong element count is 500")
CACHE_KEY = OnPurpose(Ground.DESIGN, "The cache key ignores shapes")
INTEGERS_WRAP = OnPurpose(Ground.DESIGN, "JSON integers wrap when narrowed")
JSON_FLOATS = OnPurpose(Ground.DESIGN, "No FP16 or BF16 in JSON or in classification")
NUMPY_ALIASES = OnPurpose(Ground.DESIGN, "`np.float` and")

BAD_SETTINGS = OnPurpose(Ground.BAD_REQUEST, "A bad trace or log setting")
REGION_ERRORS = OnPurpose(Ground.BAD_REQUEST, "A shared memory key that does not exist")
SEQUENCE_ID_WRAPS = OnPurpose(Ground.BAD_REQUEST, "A `sequence_id` that does not fit")
WORDING = OnPurpose(Ground.CAUSE_AND_FIX, "Error messages")
HIDDEN_FOLDERS = OnPurpose(Ground.FEATURE, "A hidden or temporary folder")
OWN_METRICS = OnPurpose(Ground.FEATURE, "Only `nv_` metrics")
PROTOBUF_SPANS = OnPurpose(Ground.FEATURE, "Spans are posted as JSON")

ERRORS_COUNTED = OnPurpose(Ground.WRONG_DATA, "A Python model's error response counts as a success")

CALLEE_ERROR_CODES = NewerTriton("Gives a calling model the code of its callee's error response")
CLIENT_SHM_FLAG = NewerTriton("Needs --allow-client-shm")
LOAD_DURATION = NewerTriton("Reports nv_model_load_duration_secs")
