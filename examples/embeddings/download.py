"""Fetches all-MiniLM-L6-v2 from Hugging Face, as ONNX (90 MB), into the models beside this file."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

MODEL_ID = "Xenova/all-MiniLM-L6-v2"
MODELS = Path(__file__).parent / "models"
DESTINATIONS = {
    "tokenizer.json": MODELS / "tokenizer/1/tokenizer.json",
    "onnx/model.onnx": MODELS / "encoder/1/model.onnx",
}


def main() -> None:
    for name, destination in DESTINATIONS.items():
        destination.parent.mkdir(exist_ok=True)
        shutil.copyfile(hf_hub_download(MODEL_ID, name), destination)
        print(destination)


if __name__ == "__main__":
    main()
