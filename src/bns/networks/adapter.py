"""Adaptation: a small parallel branch beside each convolution and dense layer of a stage."""

from torch import Tensor, nn

RANK = 16
_SGD_SPREAD = 0.5 / RANK**0.5
"""It keeps half of an input's length, so SGD moves a branch a quarter as fast as a whole layer.

From torch's usual start that is under a hundredth. Adam's steps do not shrink like this.
"""


class Branch(nn.Sequential):
    """Starts at zero, so that an adapted layer starts as the layer it came from."""

    def __init__(self, site: nn.Conv2d | nn.Linear, for_sgd: bool) -> None:
        outputs, inputs = site.weight.shape[:2]
        parts: list[nn.Conv2d | nn.Linear]
        if isinstance(site, nn.Linear):
            parts = [nn.Linear(inputs, RANK, bias=False), nn.Linear(RANK, outputs, bias=False)]
            if for_sgd:
                nn.init.normal_(parts[0].weight, std=_SGD_SPREAD)
        elif site.kernel_size == (1, 1):
            down = nn.Conv2d(inputs, RANK, 1, bias=False)
            parts = [down, nn.Conv2d(RANK, outputs, 1, bias=False)]
        else:
            parts = [nn.Conv2d(inputs, outputs, 1, bias=False)]
        nn.init.zeros_(parts[-1].weight)
        super().__init__(*parts)

    def add_to(self, site: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        x = inputs[0]
        if isinstance(site, nn.Conv2d):
            # Strided here: oneDNN corrupts memory in a strided 1x1 convolution of few channels.
            x = x[..., :: site.stride[0], :: site.stride[1]]
            # An unpadded convolution shrinks the map and a 1x1 does not.
            height, width = output.shape[-2:]
            top, left = (x.shape[-2] - height) // 2, (x.shape[-1] - width) // 2
            x = x[..., top : top + height, left : left + width]
        return output + self(x)


def attach_adapter(body: nn.Module, *, for_sgd: bool = False) -> nn.ModuleList:
    """Hooks leave the body's own weights under their names, so the two are stored apart."""
    branches = nn.ModuleList()
    for site in body.modules():
        if isinstance(site, nn.Linear) or (isinstance(site, nn.Conv2d) and site.groups == 1):
            branch = Branch(site, for_sgd)
            site.register_forward_hook(branch.add_to)
            branches.append(branch)
    return branches
