"""The examples that run simulations. Each checks its own results."""

import numpy as np

from support import ROOT, require_module, run_python


def test_it_saves_a_picture_of_a_pattern(tmp_path, quick_cc):
    require_module("PIL")
    from PIL import Image

    picture = tmp_path / "pattern.png"
    code = "from examples.reaction_diffusion import main; main()"
    run_python(code, picture, "--size=64", "--steps=300", cwd=ROOT)
    pixels = np.array(Image.open(picture))
    assert pixels.shape == (64, 64)
    assert 0.01 < (pixels > 128).mean() < 0.9


def test_a_fit_through_the_steps_finds_the_true_parameters(quick_cc):
    code = "from examples.fit_simulation import main; main()"
    assert "the truth is" in run_python(code, "--size=20", "--steps=200", cwd=ROOT)
