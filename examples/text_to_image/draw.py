"""Asks the server for a picture of a prompt, and saves it."""

import argparse

import numpy as np
import tritonclient.grpc as triton
from PIL import Image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--seed", type=int, help="the same seed gives the same picture")
    parser.add_argument("--output", default="picture.png")
    parser.add_argument("--url", default="127.0.0.1:8001")
    arguments = parser.parse_args()

    prompt = triton.InferInput("prompt", [1, 1], "BYTES")
    inputs = [prompt.set_data_from_numpy(np.array([[arguments.prompt]], dtype=object))]
    if arguments.seed is not None:
        seed = triton.InferInput("seed", [1], "INT64")
        inputs.append(seed.set_data_from_numpy(np.array([arguments.seed], np.int64)))

    with triton.InferenceServerClient(arguments.url) as client:
        pixels = client.infer("text_to_image", inputs).as_numpy("image")
    Image.fromarray(pixels).save(arguments.output)
    print(f"saved {arguments.output}")


if __name__ == "__main__":
    main()
