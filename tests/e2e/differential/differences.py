"""Every difference that is allowed. Any other is a bug in Thalassa."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OnPurpose:
    row: str  # How its row in docs/compatibility.md starts.


@dataclass(frozen=True)
class NewerTriton:
    change: str  # What Triton 2.73, which Thalassa follows, does and the oracle does not yet.


Difference = OnPurpose | NewerTriton

BAD_SETTINGS = OnPurpose("A bad trace or log setting")
BROKEN_JSON = OnPurpose("Broken JSON or a wrong element count is 500")
CACHE_KEY = OnPurpose("The cache key ignores shapes")
CALL_ERROR_CODES = OnPurpose("A failed model-to-model call has the code")
FAILURES_COUNTED = OnPurpose("A refused request is not counted")
GENERATE_ONCE = OnPurpose("`generate` answers 200 with an error")
INTEGERS_WRAP = OnPurpose("JSON integers wrap when narrowed")
JSON_FLOATS = OnPurpose("No FP16 or BF16 in JSON or in classification")
NUMPY_ALIASES = OnPurpose("`np.float` and")
OWN_METRICS = OnPurpose("Only `nv_` metrics")
REGION_ERRORS = OnPurpose("A shared memory key that does not exist")
SEQUENCE_ID_WRAPS = OnPurpose("A `sequence_id` that does not fit")
WORDING = OnPurpose("Error messages")

LOAD_DURATION = NewerTriton("Reports nv_model_load_duration_secs")
