"""How far a model's result is from another runtime's."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_WINDOW, _HOP = 1024, 256
_FLOOR = 1e-3  # 60 dB below the loudest bin


def greatest(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(abs(np.float64(ours) - theirs).max())


def relative(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.linalg.norm(np.float64(ours) - theirs) / np.linalg.norm(theirs))


def spectral(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The root mean square difference of two waves' spectrograms, in decibels. It ignores phases."""
    frames = (sliding_window_view(np.float64(wave).ravel(), _WINDOW)[::_HOP] for wave in (ours, theirs))
    found, wanted = (abs(np.fft.rfft(each * np.hanning(_WINDOW))) for each in frames)
    floor = _FLOOR * wanted.max()
    return float(np.sqrt(np.mean((20 * np.log10(np.maximum(found, floor) / np.maximum(wanted, floor))) ** 2)))
