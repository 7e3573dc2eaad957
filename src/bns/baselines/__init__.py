"""The methods that BNS is compared with, on its own layers, batches and training step."""

from bns.baselines.er import Er
from bns.baselines.ewc import Ewc
from bns.baselines.gem import Gem
from bns.baselines.gpm import Gpm
from bns.baselines.hat import Hat
from bns.baselines.hnet import Hnet
from bns.baselines.hnet_replay import HnetReplay
from bns.baselines.imm import Imm
from bns.baselines.independent import Independent
from bns.baselines.joint import Joint
from bns.baselines.latest import Latest
from bns.baselines.learner import Learner, Setup, Task
from bns.baselines.lwf import Lwf
from bns.baselines.method import Method
from bns.baselines.mntdp import Mntdp
from bns.baselines.nearest import Nearest
from bns.baselines.sgd import Sgd
from bns.baselines.trunk import SharedTrunk
from bns.baselines.ucl import Ucl
from bns.baselines.wsn import Wsn

__all__ = ["Learner", "Method", "Setup", "SharedTrunk", "Task", "baselines"]


def baselines(*, grey: bool) -> dict[str, type[Learner]]:
    """By name, for a network that takes one channel or three."""
    return {
        "independent": Independent,
        "latest": Latest,
        "nearest": Nearest,
        "joint": Joint,
        "sgd": Sgd,
        "lwf": Lwf,
        "ewc": Ewc,
        "imm": Imm,
        "ucl": Ucl,
        "gpm": Gpm,
        "gem": Gem,
        "hnet": HnetReplay if grey else Hnet,
        "hat": Hat,
        "er": Er,
        "wsn": Wsn,
        "mntdp": Mntdp,
    }
