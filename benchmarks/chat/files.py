"""The published model, and the files that are made from it once, in opkiln's cache folder."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from examples import chat
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from opkiln.settings import cache_folder


def cached(name: str, write: Callable[[Path], object]) -> Path:
    path = cache_folder() / "models" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{os.getpid()}-{name}")
        write(partial)
        partial.replace(path)
    return path


@cache
def published_weights() -> dict[str, np.ndarray]:
    return load_file(hf_hub_download(chat.REPOSITORY, "model.safetensors"))


def weight(name: str) -> np.ndarray:
    return np.float32(published_weights()[f"model.{name}.weight"])
