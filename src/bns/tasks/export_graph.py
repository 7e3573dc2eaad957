"""Tasks as one ONNX graph, in which the layers that they share are held once and computed once."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from torch import Tensor, nn

from bns.core.errors import ModelError
from bns.core.images import ImageFormat, describe_window
from bns.core.records import Task
from bns.core.route import Architecture, Arrays, Layer, Lookup
from bns.networks.backbone import backbone_of
from bns.networks.build import load_position
from bns.networks.decision import Decision
from bns.networks.familiarity import Familiarity
from bns.networks.heads import load_head
from bns.networks.patch_head import PatchHead, read
from bns.outputs.onnx_file import to_onnx
from bns.outputs.onnx_int8 import quantise


@dataclass(frozen=True)
class Part:
    """One task's share of a file."""

    task: Task
    licence: str | None
    familiarity: Arrays | None
    alone: bool
    """Whether the file is this task's, and so has the plain names."""

    @property
    def pixels(self) -> ImageFormat:
        return self.task.version.route.architecture.image_format

    @property
    def mode(self) -> str:
        return "L" if self.pixels.channels == 1 else "RGB"

    @property
    def input(self) -> str:
        return "images" if self.alone else f"images_{self.mode}_{self.pixels.size}"

    @property
    def outputs(self) -> dict[str, str]:
        """From what each holds to its name. `chosen` is there if the likeliest class may not be."""
        head, name = self.task.version.route.head, self.task.name
        more = ["chosen"] * bool(head.multi_label or head.thresholds)
        more += ["familiarity"] * bool(self.familiarity)
        names = {"probabilities": name} | {kind: f"{name}/{kind}" for kind in more}
        return {kind: kind for kind in names} if self.alone else names

    def facts(self) -> dict[str, Any]:
        version, size = self.task.version, self.pixels.size
        head, window = version.route.head, version.route.window
        facts = {
            "classes": head.classes,
            "task": self.task.name,
            "version": version.number,
            "ancestors": version.ancestors,
            "image_mode": self.mode,
            "image_size": size,
            "resizing": (
                f"Apply the EXIF orientation, convert to {self.mode}, resize the whole frame to "
                f"{size}x{size} with Pillow's BILINEAR, and divide by 255."
            ),
            "bit_depth": describe_window(window),
            "window": [window.low, window.high] if window and window.low is not None else None,
            "licence": self.licence,
            "multi_label": head.multi_label or None,
            "thresholds": {one.name: one.probability for one in head.thresholds} or None,
        }
        return {key: value for key, value in facts.items() if value is not None}


def build_file(parts: Sequence[Part], lookup: Lookup, *, int8: bool) -> bytes:
    inputs = {part.input: part.pixels for part in parts}
    outputs = [name for part in parts for name in part.outputs.values()]
    name, uses = Counter([*inputs, *outputs]).most_common(1)[0]
    if uses > 1:
        raise ModelError(f"The file needs the name {name!r} itself. Rename that task first.")
    described = {p.task.name: p.facts() | {"input": p.input, "outputs": p.outputs} for p in parts}
    facts = parts[0].facts() if parts[0].alone else {}
    facts |= {"tasks": described, "precision": "int8" if int8 else "float32"}
    metadata = {key: v if isinstance(v, str) else json.dumps(v) for key, v in facts.items()}
    return to_onnx(_Tasks(parts, list(inputs), lookup, int8), inputs, outputs, metadata)


class _Tasks(nn.Module):
    def __init__(
        self, parts: Sequence[Part], inputs: list[str], lookup: Lookup, int8: bool
    ) -> None:
        super().__init__()
        self.layers, self.ends = nn.ModuleList(), nn.ModuleList()
        self._parents: list[int] = []
        """What each layer takes, by its place among the inputs and then the layers' outputs."""
        self._reads: list[tuple[int, ...]] = []
        places: dict[tuple[Architecture, tuple[Layer, ...]], int] = {}
        for part in parts:
            route, path = part.task.version.route, [inputs.index(part.input)]
            stages = cache(backbone_of(route.architecture).empty_stages)
            for depth, layer in enumerate(route.layers):
                if (key := (route.architecture, route.layers[: depth + 1])) not in places:
                    places[key] = len(inputs) + len(self.layers)
                    self.layers.append(load_position(stages()[depth], layer, lookup))
                    self._parents.append(path[-1])
                path.append(places[key])
            self._reads.append((*(path[depth + 1] for depth in route.head.reads), path[-1]))
            self.ends.append(_End(part, lookup))
        self.requires_grad_(False).eval()
        if int8:
            # The layers that give logits are small, and their inputs differ widely in scale.
            hidden = (one.hidden for one in self.ends.modules() if isinstance(one, PatchHead))
            quantise(nn.ModuleList([self.layers, *hidden]))

    def forward(self, images: list[Tensor]) -> list[Tensor]:
        values = list(images)
        for layer, parent in zip(self.layers, self._parents, strict=True):
            values.append(layer(values[parent]))
        features = {at: read(*(values[place] for place in at)) for at in dict.fromkeys(self._reads)}
        pairs = zip(self.ends, self._reads, strict=True)
        return [output for end, at in pairs for output in end(features[at], values[at[-1]])]


class _End(nn.Module):
    """From a task's features to its outputs."""

    def __init__(self, part: Part, lookup: Lookup) -> None:
        super().__init__()
        head = part.task.version.route.head
        self.head, self.decision = load_head(head, lookup), Decision(head)
        self.familiarity = Familiarity(part.familiarity) if part.familiarity else None
        self._gives_chosen = "chosen" in part.outputs

    def forward(self, features_NF: Tensor, trunk_output: Tensor) -> list[Tensor]:
        probabilities_NC, chosen_NC = self.decision(self.head(features_NF))
        scores = [self.familiarity(trunk_output)] if self.familiarity else []
        return [probabilities_NC, *[chosen_NC] * self._gives_chosen, *scores]
