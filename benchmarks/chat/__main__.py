"""Times examples/chat.py beside ONNX Runtime and llama.cpp, and prints Markdown.

Each reads a prompt in one call, and then decodes greedily. Speeds are tokens a second, the median of
alternating rounds, and a ratio above 1 means that opkiln is faster. The exit status is 1 if a row fails, or
if the greedy tokens of float32 or bfloat16 weights differ from those of transformers in float32.

It needs `pip install '.[bench-chat]'`. llama.cpp enters if llama-bench is on PATH. conda-forge's build 9222
has no AVX, so give `--llama-bench` a native build to see its real speed.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
from examples import chat

from benchmarks.chat import with_llama_cpp, with_onnxruntime, with_opkiln
from benchmarks.processes import Failure, Process
from benchmarks.report import section, times

QUESTION = (
    "I am teaching a class of children about the weather next week. Please explain to them, step by step, "
    "where rain comes from, and why some clouds bring snow."
)
BITS = {"int8": 8, "int4": 4}


@dataclass(frozen=True)
class Reference:
    prompt: list[int]
    logits: np.ndarray
    tokens: list[int]


@dataclass
class Outcome:
    """`rounds` has the speeds of the prompt and of decoding. llama-bench shows no results to check."""

    weights: str
    threads: int
    contestant: str
    error: float | None = None
    same_tokens: int | None = None
    rounds: list[tuple[float, float]] = field(default_factory=list)


def from_transformers(steps: int) -> Reference:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    messages = [{"role": "user", "content": QUESTION}]
    tokenizer = AutoTokenizer.from_pretrained(chat.REPOSITORY)
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(chat.REPOSITORY, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    made = model.generate(
        **inputs, max_new_tokens=steps, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    tokens = made.sequences[0].tolist()
    return Reference(tokens[:-steps], made.logits[0][0].numpy(), tokens[-steps:])


@cache
def models(kind: str) -> dict[str, tuple[str, Path]]:
    """Each contestant's module and file. ONNX Runtime has no bfloat16 product on the CPU."""
    found = {"opkiln": (with_opkiln.__name__, with_opkiln.build(kind))}
    if kind not in BITS:
        return found | {"ONNX Runtime, float32": (with_onnxruntime.__name__, with_onnxruntime.float32_file())}
    for name, level in (("ONNX Runtime, default level", None), ("ONNX Runtime, level 4", 4)):
        found[name] = with_onnxruntime.__name__, with_onnxruntime.quantised_file(BITS[kind], level)
    return found


def measure(kind: str, threads: int, reference: Reference, rounds: int, programs: list[str]) -> list[Outcome]:
    prompt, steps = reference.prompt, len(reference.tokens)
    config = chat.load_config() | {"max_position_embeddings": len(prompt) + steps}
    timers: list[tuple[Outcome, Callable[[], tuple[float, float]]]] = []
    with ExitStack() as stack:
        for name, (module, model) in models(kind).items():
            process = stack.enter_context(closing(Process(module, "cpu", "benchmarks.chat.worker", threads)))
            process.ask("start", model, config, threads)
            logits, tokens, _ = process.ask("generate", prompt, steps)
            error = float(np.linalg.norm(logits - reference.logits) / np.linalg.norm(reference.logits))
            same = int(np.cumprod(np.equal(tokens, reference.tokens)).sum())
            outcome = Outcome(kind, threads, name, error, same)
            timers.append((outcome, lambda process=process: process.ask("generate", prompt, steps)[2]))
        for program in programs:
            name = f"llama.cpp, {with_llama_cpp.TYPES[kind]}" + (f" ({program})" if programs[1:] else "")
            model = with_llama_cpp.file(kind)
            timer = partial(with_llama_cpp.speeds, program, model, threads, len(prompt), steps)
            timers.append((Outcome(kind, threads, name), timer))
        for _ in range(rounds):
            for outcome, timer in timers:
                outcome.rounds.append(timer())
    return [outcome for outcome, _ in timers]


def report(contests: list[list[Outcome]], reference: Reference) -> str:
    header = [
        "weights",
        "threads",
        "contestant",
        "decoding",
        "ratio",
        "prompt",
        "ratio",
        "error",
        "same tokens",
    ]
    lines = []
    for contest in contests:
        ours = np.median(contest[0].rounds, axis=0)
        for each in contest:
            prompt, decoding = speeds = np.median(each.rounds, axis=0)
            ratios = ["-", "-"] if each is contest[0] else list(map(times, ours / speeds))
            checks = ["-", "-"] if each.error is None else [f"{each.error:.1e}", str(each.same_tokens)]
            figures = f"{decoding:.1f}", ratios[1], f"{prompt:.0f}", ratios[0]
            lines.append([each.weights, str(each.threads), each.contestant, *figures, *checks])
    notes = [
        f"Tokens a second, for a prompt of {len(reference.prompt)} and then {len(reference.tokens)} steps.",
        "Against transformers in float32: the relative error of the first logits, and the greedy tokens "
        "before the first that differs.",
    ]
    return section(chat.REPOSITORY, header, lines, notes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chat", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=chat.DENSE, default=["float32", "int4"], help="default: float32 int4"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--steps", type=int, default=64, help="tokens to decode; default: 64")
    parser.add_argument(
        "--llama-bench",
        nargs="*",
        default=["llama-bench"],
        metavar="PROGRAM",
        help="default: the one on PATH",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round's speeds here")
    options = parser.parse_args()
    if min(options.rounds, options.steps, *options.threads) < 1:
        parser.error("--rounds, --steps and --threads must be at least 1")
    programs = list(filter(shutil.which, options.llama_bench))
    for program in set(options.llama_bench) - set(programs):
        print(f"{program} is not found, so it is left out. It is part of llama.cpp.", file=sys.stderr)

    reference, contests, failures = from_transformers(options.steps), [], []
    for kind in options.only:
        for threads in options.threads:
            try:
                contests.append(measure(kind, threads, reference, options.rounds, programs))
            except Failure as failure:
                failures.append(f"{kind}, {threads} threads: {failure}")
    outcomes = [each for contest in contests for each in contest]
    failures += [
        f"{each.weights}, {each.contestant}: token {each.same_tokens + 1} differs from that of transformers"
        for each in outcomes
        if each.weights not in BITS and each.same_tokens not in (None, options.steps)
    ]
    print(report(contests, reference))
    if options.json:
        options.json.write_text(json.dumps(list(map(asdict, outcomes)), indent=2) + "\n")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
