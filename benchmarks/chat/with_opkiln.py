"""The example's graph, called as the example calls it."""

from pathlib import Path

from examples import chat

import opkiln
from benchmarks.chat.files import cached, published_weights


def build(kind: str) -> Path:
    folder = cached(
        f"smollm-{kind}", lambda to: chat.write_model(chat.load_config(), published_weights(), kind, to)
    )
    opkiln.load([chat.OPS, folder])
    return folder


def start(folder: Path, config: dict, threads: int) -> chat.Conversation:
    """The threads are those of OPKILN_NUM_THREADS."""
    return chat.Conversation(opkiln.load([chat.OPS, folder]).decoder, config)
