"""The models that the tests serve. Running this downloads them."""

from huggingface_hub import hf_hub_download


def minilm() -> str:
    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


if __name__ == "__main__":
    minilm()
