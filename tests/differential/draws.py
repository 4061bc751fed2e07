import math
import random

import numpy as np


class Draws(random.Random):
    def pick(self, *choices):
        return self.choice(choices)

    def chance(self, probability):
        return self.random() < probability

    def normal(self, *shape, scale=1.0):
        """Numbers that half holds, so that narrowing them hides no small fault behind its own error."""
        values = np.random.default_rng(self.getrandbits(32)).standard_normal(shape, np.float32) * np.float32(scale)
        return values.astype(np.float16).astype(np.float32)

    def weights(self, *shape):
        return self.normal(*shape, scale=math.prod(shape[1:]) ** -0.5)

    def bias(self, width):
        return self.normal(width, scale=0.3) if self.chance(0.75) else None
