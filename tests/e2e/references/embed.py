"""Usage: embed.py TEXT...

Prints the embeddings that sentence-transformers gives, as JSON.
"""

import json
import sys

from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
print(json.dumps(model.encode(sys.argv[1:], batch_size=1).tolist()))
