"""A backbone: an architecture's stages, what may be trained in it, and how it is searched.

This is the one place that tells a pretrained network from one that is trained from scratch.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar, Protocol

import torch
from torch import nn

from bns.core.errors import BnsError
from bns.core.limits import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from bns.core.plan import Action, Plan
from bns.core.records import ModeName, Pretrained, Settings
from bns.core.route import Architecture, Arrays, Digest, Layer, Weights
from bns.core.schedule import COMPARE, TRY, Rung, Schedule
from bns.networks.patch_head import widths
from bns.networks.small import SMALL_NETWORKS
from bns.training.recipe import Augmentation, Recipe

PHOTO_NETWORK = "vit_small_patch14_dinov2.lvd142m"
_USUAL_SIZES = {"mlp": 28, "alexnet": 32}
_PRETRAINED_SIZE = 224
"""At 154 pixels the photo network is twice as fast, and about two points less accurate."""
_ENLARGED_THUMBNAIL = 112
"""More pixels would show the photo network nothing more of an image of 64."""
_SIZES = {"mlp": (MIN_IMAGE_SIZE, 128), "alexnet": (32, 128), "convnet": (MIN_IMAGE_SIZE, 256)}
"""Dense layers grow with the image's area."""

_UPDATE = Rung("updating", 0.3)
"""The task's own route has had the rest of a full training."""

Actions = tuple[Action, ...]


@dataclass(frozen=True)
class StageShape:
    parameters: int
    width: int
    """The units, channels or token features of its output: what a gate scales."""
    shape: tuple[int, ...]
    """Of its output for one image."""
    convolutional: bool

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Backbone(ABC):
    architecture: Architecture
    cheap: ClassVar[bool]
    """Whether a pass over some images costs little beside training on them."""

    @abstractmethod
    def stages(self) -> list[nn.Module]:
        """With random weights. A stage is any module from tensor to tensor."""

    def empty_stages(self) -> list[nn.Module]:
        """Stages that take no memory or time until weights are assigned to them."""
        with torch.device("meta"):
            return self.stages()

    def blank_image(self) -> torch.Tensor:
        return torch.zeros(1, self.architecture.channels, *[self.architecture.size] * 2)

    @cached_property
    def shapes(self) -> tuple[StageShape, ...]:
        shapes, x = [], self.blank_image()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for stage in self.stages():
                x = stage.eval()(x)
                shape = StageShape(
                    parameters=sum(tensor.numel() for tensor in stage.state_dict().values()),
                    width=x.shape[1 if x.ndim == 4 else -1],
                    shape=tuple(x.shape),
                    convolutional=any(isinstance(part, nn.Conv2d) for part in stage.modules()),
                )
                shapes.append(shape)
        return tuple(shapes)

    def widths(self, reads: Sequence[int]) -> tuple[int, int]:
        """Of a patch head that reads these depths."""
        return widths(*(torch.zeros(self.shapes[depth].shape) for depth in (*reads, -1)))

    @cached_property
    def depth(self) -> int:
        return len(self.empty_stages())

    @property
    def parameters(self) -> int:
        return sum(shape.parameters for shape in self.shapes)

    @property
    def locked_depth(self) -> int:
        """How many stages, from the input on, every plan shares."""
        return 0

    @property
    def reads(self) -> tuple[int, ...]:
        """The depths that a new head on frozen layers reads. With none, it is a linear head."""
        return ()

    @property
    def encoder(self) -> str | None:
        """The network whose features describe a task to the agent, unless that is the usual one."""
        return None

    def provide(
        self, settings: Settings, put: Callable[[Arrays], Digest], network: str | None
    ) -> Settings:
        """The model's settings, with any weights that tasks on this backbone start from."""
        return settings

    def licence(self, network: str | None) -> str | None:
        """Of those weights. `network` is the name or the folder that the user gave."""
        return None

    @abstractmethod
    def recipe(self, images: int, effort: float = 1.0) -> Recipe:
        """A full training. It follows the size of the data, never the clock."""

    def rate_factor(self, plan: Plan) -> float:
        return 1.0

    def enlarged(self, effort: float) -> "Backbone | None":
        """The same network on larger images, if this effort pays for trying those."""
        return None

    @abstractmethod
    def head_fit(self, plan: Plan) -> tuple[float, float] | None:
        """How a linear head is fitted before any training: the penalty, and the power of a rare
        class's weight that is its margin."""

    @abstractmethod
    def schedule(self, effort: float) -> Schedule: ...

    @abstractmethod
    def updates(self, layers: Sequence[Layer], effort: float) -> tuple[list[Actions], Schedule]:
        """What is tried on a task's own layers, when it has more images."""


class FromScratch(Backbone):
    cheap = True

    def stages(self) -> list[nn.Module]:
        return SMALL_NETWORKS[self.architecture.network](self.architecture.image_format)

    def recipe(self, images: int, effort: float = 1.0) -> Recipe:
        dense = not self.shapes[0].convolutional
        batch, rate = (32, 0.02) if images < 800 else (64, 0.03) if images < 5000 else (128, 0.06)
        if dense and 400 <= images < 5000:
            batch, rate = 64, 0.04  # Reading the weights is most of a dense step on fewer images.
        # A dense layer has to learn each position anew, so its images shift less.
        return Recipe(
            epochs=_epochs(effort, 1100 / math.sqrt(images), 6, 60),
            batch=batch,
            rate=rate,
            label_smoothing=0.1,
            augmentation=Augmentation(shift=1 if dense else 2),
        )

    def head_fit(self, plan: Plan) -> tuple[float, float] | None:
        return None if plan.trains_layers else (0.1, 0)

    def schedule(self, effort: float) -> Schedule:
        return (Rung("training"),)

    def updates(self, layers: Sequence[Layer], effort: float) -> tuple[list[Actions], Schedule]:
        """Where a layer has an adapter, that alone is trained, and the body stays shared."""
        trained = tuple(Action.SHARE_ADAPT if layer.adapter else Action.REUSE for layer in layers)
        return [trained, (Action.SHARE,) * len(layers)], (_UPDATE,)


class FromPretrained(Backbone):
    """Its modules are imported when they are used, since importing timm takes seconds."""

    cheap = False
    _HEADS = Rung("fitting a head", 0.05, folds=0.05)
    _MIRRORS = (
        replace(_HEADS, name="adding mirror images", mirrors=1),
        replace(_HEADS, name="adding upside-down images", mirrors=3),
    )
    _MIRROR_EFFORT, _ADAPTER_EFFORT = 2, 3
    """The efforts from which each is tried. Mirror images take three more passes of the network,
    and adapters many more. Larger images are tried from the same effort as mirror images."""
    _AREA = 2
    """Each size has about this many times the pixels of the one before."""

    def stages(self) -> list[nn.Module]:
        from bns.networks import timm_stages

        network, size = self.architecture.network, self.architecture.size
        return timm_stages.cut(timm_stages.create(network, size))

    @property
    def locked_depth(self) -> int:
        """The lower two thirds, which cost the most to train and gain the least from it."""
        return len(self.shapes) - max(1, len(self.shapes) // 3)

    @property
    def reads(self) -> tuple[int, ...]:
        """Three depths, evenly spread up to the last but one. More gained nothing."""
        last = self.depth - 2
        return tuple(sorted({max(0, last - step * max(1, self.depth // 3)) for step in range(3)}))

    @property
    def encoder(self) -> str:
        return self.architecture.network

    def provide(
        self, settings: Settings, put: Callable[[Arrays], Digest], network: str | None
    ) -> Settings:
        """Once stored, the model's own copy serves every later task, whatever the hub does."""
        from bns.networks.pretrained import pretrained_stages

        if any(one.architecture == self.architecture for one in settings.pretrained):
            return settings
        layers = tuple(
            Layer(Weights(put(arrays), sum(array.size for array in arrays.values())))
            for arrays in pretrained_stages(self.architecture, self._folder(network))
        )
        stored = Pretrained(self.architecture, layers)
        return replace(settings, pretrained=(*settings.pretrained, stored))

    def licence(self, network: str | None) -> str:
        from bns.networks.pretrained import licence_of

        return licence_of(self.architecture.network, self._folder(network))

    def _folder(self, network: str | None) -> Path | None:
        return Path(network) if network and ".local-" in self.architecture.network else None

    def recipe(self, images: int, effort: float = 1.0) -> Recipe:
        """Without augmentation, so that position and colour can be what a task is about."""
        epochs, batch = _epochs(effort, 200 / math.sqrt(images), 5, 20), 8 if images < 800 else 16
        return Recipe(epochs=epochs, batch=batch, rate=1e-3, optimiser="adam", label_smoothing=0.1)

    def rate_factor(self, plan: Plan) -> float:
        """The adapters' rate would wreck whole layers, and leave a patch head half trained."""
        if not plan.trains_layers:
            return 2.0
        return 0.1 if any(choice.action.trains_body for choice in plan.choices) else 1.0

    def head_fit(self, plan: Plan) -> tuple[float, float]:
        """A random head would wreck good layers in the first steps, and a tight one would leave
        them nothing to learn. Alone, a head often separates every training image."""
        return (1.0, 0) if plan.trains_layers else (0.02, 0.5)

    def schedule(self, effort: float) -> Schedule:
        if effort < self._ADAPTER_EFFORT:
            return self._heads(effort)
        trying = replace(TRY, keep=1, updates=1, episodes=2, adapts=True)
        return *self._heads(effort), trying, replace(COMPARE, keep=0), Rung("training", folds=0.4)

    def updates(self, layers: Sequence[Layer], effort: float) -> tuple[list[Actions], Schedule]:
        adapts = effort >= self._ADAPTER_EFFORT or any(layer.adapter for layer in layers)
        adapting = [replace(_UPDATE, adapts=True, folds=_UPDATE.share)] * adapts
        return [(Action.SHARE,) * len(layers)], (*self._heads(effort), *adapting)

    def enlarged(self, effort: float) -> Backbone | None:
        from bns.networks.pretrained import patch_size

        if effort < self._MIRROR_EFFORT:
            return None
        patch = patch_size(self.architecture.network)
        size = int(self.architecture.size * math.sqrt(self._AREA)) // patch * patch
        larger = replace(self.architecture, size=size)
        return backbone_of(larger) if size <= MAX_IMAGE_SIZE else None

    def _heads(self, effort: float) -> Schedule:
        return self._HEADS, *self._MIRRORS * (effort >= self._MIRROR_EFFORT)


@cache
def backbone_of(architecture: Architecture) -> Backbone:
    return (FromScratch if architecture.network in SMALL_NETWORKS else FromPretrained)(architecture)


class Looks(Protocol):
    """What a task's images are like."""

    @property
    def grey(self) -> bool: ...
    @property
    def side(self) -> int: ...
    @property
    def photos(self) -> bool: ...


def choose_architecture(
    looks: Looks, network: str | None, size: int | None, mode: ModeName
) -> Architecture:
    if network is None:
        photos = looks.photos or (looks.side > 32 and not looks.grey)
        network = PHOTO_NETWORK if photos and mode == "default" else "convnet"
        if network == PHOTO_NETWORK and size is None and not looks.photos:
            size = _ENLARGED_THUMBNAIL
    patch = 1
    if network not in SMALL_NETWORKS:
        from bns.networks.pretrained import full_name, patch_size

        network = full_name(network)
        if mode == "paper":
            raise BnsError(f"Paper mode has no pretrained networks. Use {', '.join(_SIZES)}.")
        patch = patch_size(network)
    if size is None:
        usual = _USUAL_SIZES | {"convnet": 32 if looks.side <= 32 else 64}
        size = usual.get(network, _PRETRAINED_SIZE)
    least, most = _SIZES.get(network, (32, MAX_IMAGE_SIZE))
    if not least <= size <= most:
        raise BnsError(f"{network} takes an --image-size from {least} to {most}, not {size}.")
    if size % patch:
        raise BnsError(
            f"At {size} pixels {network} would miss the edges of each image. "
            f"Give an --image-size that {patch} divides, such as {max(size // patch, 3) * patch}."
        )
    # Convolutions take grey as three equal channels, so grey and colour tasks can share them.
    return Architecture(network, 1 if network == "mlp" and looks.grey else 3, size)


def _epochs(effort: float, usual: float, least: int, most: int) -> int:
    return max(1, round(effort * min(most, max(least, usual))))
