"""Speaks a sentence to a WAV file with a Piper voice.

    apt install espeak-ng
    pip install '.[onnx]' huggingface_hub
    python examples/speak.py ["a sentence"] [-o speech.wav]

The first run downloads the voice (60 MB), imports it into the folder `piper` and compiles it.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import unicodedata
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import opkiln

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "The length of this sentence, in samples, is known only once the model has run."


def load_model(folder: Path):
    if not (folder / "piper.yaml").exists():
        from opkiln.onnx import import_model

        import_model(hf_hub_download(REPOSITORY, VOICE), folder, "piper")
    return opkiln.load(folder).piper


def load_settings() -> dict:
    return json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_text(encoding="utf-8"))


def phonemes(text: str, language: str) -> str:
    """espeak-ng drops the punctuation, at which the voice pauses, so it gets a clause at a time."""
    command, spoken = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"], []
    for clause, mark in re.findall(r"(.+?)(?:([,.;:?!])(?:\s+|$)|$)", " ".join(text.split())):
        sounds = subprocess.run(command, input=clause, capture_output=True, encoding="utf-8", check=True)
        spoken.append(" ".join(sounds.stdout.split()) + mark)
    return unicodedata.normalize("NFD", " ".join(spoken))


def phoneme_ids(sounds: str, settings: dict) -> np.ndarray:
    """Piper's voices were trained with a start, an end, and a pad between any two symbols."""
    ids = settings["phoneme_id_map"]
    symbols = "_".join(["^", *(symbol for symbol in sounds if symbol in ids), "$"])
    return np.int64([[number for symbol in symbols for number in ids[symbol]]])


def speak(piper, ids: np.ndarray, settings: dict, seed: int = 0) -> np.ndarray:
    """Samples from -1 to 1."""
    scales = np.float32([settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")])
    return piper(ids, np.int64([ids.shape[1]]), scales, seed=seed).ravel()


def write_wav(path: Path, samples: np.ndarray, rate: int) -> None:
    with path.open("wb") as raw, wave.open(raw, "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes((samples * 32767).astype(np.int16).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", default=SENTENCE)
    parser.add_argument("-o", "--output", type=Path, default=Path("speech.wav"))
    parser.add_argument("--seed", type=int, default=0, help="each gives another reading")
    options = parser.parse_args()
    if not shutil.which("espeak-ng"):
        sys.exit("the phonemes come from the program espeak-ng: install it, as with `apt install espeak-ng`")

    settings = load_settings()
    ids = phoneme_ids(phonemes(options.text, settings["espeak"]["voice"]), settings)
    samples, rate = (
        speak(load_model(Path("piper")), ids, settings, options.seed),
        settings["audio"]["sample_rate"],
    )
    write_wav(options.output, samples, rate)
    print(f"{options.output}: {len(samples) / rate:.1f} s")


if __name__ == "__main__":
    main()
