"""Writes a pulse, and 80 MB of noisy recordings that each hide it somewhere. Needs NumPy."""

from pathlib import Path

import numpy as np

RECORDINGS = 20_000
SAMPLES = 1024
TAPS = 32

random = np.random.default_rng(1)
pulse = np.sin(np.arange(TAPS) ** 2 / 24).astype(np.float32)
recordings = random.standard_normal((RECORDINGS, SAMPLES), dtype=np.float32)
for recording in recordings:
    start = random.integers(SAMPLES - TAPS)
    recording[start : start + TAPS] += 2 * pulse

folder = Path(__file__).parent
np.save(folder / "pulse.npy", pulse)
np.save(folder / "recordings.npy", recordings)
