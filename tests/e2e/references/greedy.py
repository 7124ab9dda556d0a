"""Usage: greedy.py MAX_TOKENS PROMPT...

Prints transformers' greedy answer to each prompt, whole and token by token, as JSON.
"""

import json
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
answers = {}
for prompt in sys.argv[2:]:
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    )
    (sequence,) = model.generate(**inputs, max_new_tokens=int(sys.argv[1]), do_sample=False)
    tokens = sequence[inputs.input_ids.numel() :].tolist()
    answers[prompt] = {
        "text": tokenizer.decode(tokens, skip_special_tokens=True),
        "tokens": [tokenizer.decode([token]) for token in tokens],
    }
print(json.dumps(answers))
