"""How hard to train and search. It follows the size of the data, never the clock."""

import math
from dataclasses import dataclass, replace

from bns.core.plan import Plan
from bns.core.route import Architecture
from bns.networks.stages import is_pretrained
from bns.training.recipe import Augmentation, Recipe

_ROW_STEP = 128
"""Subsamples are whole chunks of the prefix cache."""


@dataclass(frozen=True, kw_only=True)
class Effort:
    recipe: Recipe
    """A full training."""
    rows: int
    rounds: int
    """The agent's updates."""
    episodes: int = 4
    """Plans that the agent proposes in each round."""
    body_pace: float = 1.0
    """Multiplies the rate of a plan that trains whole layers, and not only adapters."""

    def recipe_for(self, plan: Plan) -> Recipe:
        whole_layers = any(choice.action.trains_body for choice in plan.choices)
        return replace(self.recipe, rate=self.recipe.rate * (self.body_pace if whole_layers else 1))

    def shortened(self, share: float) -> "Effort":
        """About this share of a full training: fewer epochs first, then fewer images."""
        seen = share * self.recipe.epochs * self.rows
        rows = min(self.rows, _ROW_STEP * math.ceil(seen / 2 / _ROW_STEP))
        return replace(self, rows=rows).with_epochs(seen / rows)

    def with_epochs(self, epochs: float) -> "Effort":
        return replace(self, recipe=replace(self.recipe, epochs=max(1, round(epochs))))

    def times(self, factor: float) -> "Effort":
        """The same images, for this multiple of the epochs."""
        return self.with_epochs(factor * self.recipe.epochs)

    def flipping(self) -> "Effort":
        augmentation = replace(self.recipe.augmentation, flip=True)
        return replace(self, recipe=replace(self.recipe, augmentation=augmentation))


def choose_effort(architecture: Architecture, images: int, scale: float = 1.0) -> Effort:
    def epochs(at_one_image: int, least: int, most: int) -> int:
        return max(1, round(scale * min(most, max(least, at_one_image / math.sqrt(images)))))

    if is_pretrained(architecture):
        recipe = Recipe(
            epochs=epochs(80, 2, 8),
            batch=8 if images < 800 else 16,
            rate=1e-3,
            optimiser="adam",
            label_smoothing=0.1,
        )
        return Effort(recipe=recipe, rows=images, rounds=1, episodes=2, body_pace=0.1)
    dense = architecture.network == "mlp"
    batch, rate = (32, 0.02) if images < 800 else (64, 0.03) if images < 5000 else (128, 0.06)
    if dense and 400 <= images < 5000:
        batch, rate = 64, 0.04  # Reading the weights is most of a dense step on fewer images.
    recipe = Recipe(
        epochs=epochs(1100, 6, 60),
        batch=batch,
        rate=rate,
        label_smoothing=0.1,
        # A dense layer has to learn each position anew.
        augmentation=Augmentation(shift=1 if dense else 2),
    )
    return Effort(recipe=recipe, rows=images, rounds=max(1, round(3 * min(scale, 1))))
