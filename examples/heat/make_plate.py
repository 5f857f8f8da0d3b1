"""Write a cold disc with three hot pipes through it."""

import numpy as np

SIDE = 2048

y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
pipes = np.zeros((SIDE, SIDE), bool)
for across, down in [(-0.4, -0.3), (-0.3, -0.35), (0.3, 0.4)]:
    pipes |= np.hypot(x - across, y - down) < 0.03
np.save("plate.npy", 100 * pipes.astype(np.float32))
np.save("mask.npy", (np.hypot(x, y) < 0.9) & ~pipes)
