"""One contestant's process: `python -m benchmarks.chat.worker MODULE SOCKET`."""

import importlib
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.worker import serve


class Worker:
    def __init__(self, module: str) -> None:
        self._module = module

    def start(self, model: Path, config: dict, threads: int) -> None:
        self._conversation = importlib.import_module(self._module).start(model, config, threads)

    def generate(self, prompt: list[int], steps: int) -> tuple[np.ndarray, list[int], tuple[float, float]]:
        """The first logits, the greedy tokens, and the tokens a second of the prompt and of the steps."""
        conversation, tokens = self._conversation, []
        conversation.length = 0
        start = time.perf_counter()
        first = logits = conversation.read(prompt).copy()
        middle = time.perf_counter()
        for _ in range(steps):
            tokens.append(int(logits.argmax()))
            logits = conversation.read(tokens[-1:])
        return first, tokens, (len(prompt) / (middle - start), steps / (time.perf_counter() - middle))


if __name__ == "__main__":
    serve(Worker(sys.argv[1]), Connection(int(sys.argv[2])))
