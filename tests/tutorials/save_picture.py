"""Usage: save_picture.py ADDRESS PROMPT FILE"""

import sys

import numpy as np
import tritonclient.http as httpclient
from PIL import Image

address, prompt, file = sys.argv[1:]
text = httpclient.InferInput("prompt", [1, 1], "BYTES")
text.set_data_from_numpy(np.array([[prompt]], dtype=object))
result = httpclient.InferenceServerClient(address).infer(
    "text_to_image", [text], outputs=[httpclient.InferRequestedOutput("generated_image")]
)
Image.fromarray(result.as_numpy("generated_image")).save(file)
