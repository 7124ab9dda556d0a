"""Ranks texts by how close they are in meaning to a query."""

import argparse

import numpy as np
import tritonclient.http as triton
from numpy.typing import NDArray


def embed(client: triton.InferenceServerClient, texts: list[str]) -> NDArray[np.float32]:
    """One unit vector for each text."""
    text = triton.InferInput("text", [len(texts), 1], "BYTES")
    text.set_data_from_numpy(np.array(texts, dtype=object).reshape(-1, 1))
    return np.asarray(client.infer("embed", [text]).as_numpy("embedding"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--url", default="127.0.0.1:8000")
    arguments = parser.parse_args()

    with triton.InferenceServerClient(arguments.url) as client:
        vectors = embed(client, [arguments.query, *arguments.texts])
    similarities = vectors[1:] @ vectors[0]
    for index in np.argsort(-similarities):
        print(f"{similarities[index]:5.2f}  {arguments.texts[index]}")


if __name__ == "__main__":
    main()
