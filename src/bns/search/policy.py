"""The policy: an LSTM that walks the layers and builds a plan, and the losses that train it.

It scores a source from that source's own features, so one policy serves any number of tasks.
"""

import math
from importlib.resources import files

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.functional import one_hot

from bns.core.plan import Action
from bns.search.observation import ALL_ACTIONS, SOURCE_FEATURES, STEP_FEATURES, Observation
from bns.training.hardware import seeded

SHIPPED = files("bns.search") / "policy.safetensors"
"""benchmarks/agent_training.py makes it."""
_HIDDEN = 24
TEMPERATURE = 0.03
"""A plan whose reward is lower by this much should be 1/e times as likely."""


class Policy(nn.Module):
    def __init__(self) -> None:
        """Until it is trained, it draws every choice evenly."""
        super().__init__()
        inputs = SOURCE_FEATURES + STEP_FEATURES + len(ALL_ACTIONS) + 1
        self.lstm = nn.LSTMCell(inputs, _HIDDEN)
        self.pointer = nn.Linear(_HIDDEN, SOURCE_FEATURES + 1)
        self.action = nn.Linear(_HIDDEN, len(ALL_ACTIONS))
        self.mask = nn.Linear(_HIDDEN, 2)
        self.inherit = nn.Linear(_HIDDEN + SOURCE_FEATURES, 2)
        self.replay = nn.Linear(_HIDDEN + SOURCE_FEATURES, 2)
        for layer in self.pointer, self.action, self.mask, self.inherit, self.replay:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(
        self, seen: Observation, given: Tensor | torch.Generator, mixes: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Episodes: their decisions, given or drawn, and the logarithms of their probabilities."""
        decisions: list[Tensor] = []
        log_probabilities: list[Tensor] = []

        def decide(logits_EO: Tensor, offered_EO: Tensor) -> Tensor:
            log_p_EO = logits_EO.masked_fill(~offered_EO, -math.inf).log_softmax(1)
            if isinstance(given, Tensor):
                chosen_E = given[:, len(decisions)]
            else:
                chosen_E = torch.multinomial(log_p_EO.detach().exp(), 1, generator=given)[:, 0]
            decisions.append(chosen_E)
            log_probabilities.append(log_p_EO[rows_E, chosen_E])
            return chosen_E

        def yes_or_no(logits_E2: Tensor, possible_E: Tensor) -> Tensor:
            return decide(logits_E2, torch.stack([torch.ones_like(possible_E), possible_E], 1))

        episodes, slots, depth, _ = seen.steps_EKDG.shape
        rows_E, stay_EK = torch.arange(episodes), torch.zeros(episodes, slots)
        hidden_EH = cell_EH = torch.zeros(episodes, _HIDDEN)
        last_EP = torch.zeros(episodes, len(ALL_ACTIONS) + 1)
        trains_E = torch.zeros(episodes, dtype=torch.bool)
        for step in range(depth):
            keys_EKF = torch.cat([seen.sources_EKF, stay_EK[..., None]], 2)
            logits_EK = (keys_EKF * self.pointer(hidden_EH)[:, None]).sum(2)
            source_E = decide(logits_EK, seen.offered_EK if mixes or not step else stay_EK > 0)
            stay_EK, at = one_hot(source_E, slots).float(), (rows_E, source_E)
            x_EI = torch.cat([seen.sources_EKF[at], seen.steps_EKDG[at][:, step], last_EP], 1)
            hidden_EH, cell_EH = self.lstm(x_EI, (hidden_EH, cell_EH))
            action_E = decide(self.action(hidden_EH), seen.actions_EKDA[at][:, step])
            masked_E = yes_or_no(self.mask(hidden_EH), torch.full((episodes,), mixes))
            last_EP = torch.cat([one_hot(action_E, len(ALL_ACTIONS)), masked_E[:, None]], 1).float()
            trains_E = trains_E | (action_E != ALL_ACTIONS.index(Action.SHARE))
        end_EI = torch.cat([hidden_EH, seen.sources_EKF[at]], 1)
        yes_or_no(self.inherit(end_EI), seen.heads_EK[at])
        yes_or_no(self.replay(end_EI), seen.replays_EK[at] & trains_E)
        return torch.stack(decisions, 1), torch.stack(log_probabilities).sum(0)


def new_policy(seed: int = 0) -> Policy:
    with seeded(seed):
        return Policy()


def shipped_policy() -> Policy:
    policy = new_policy()
    policy.load_state_dict(load(SHIPPED.read_bytes()))
    return policy


def policy_loss(log_probabilities_E: Tensor, rewards_E: Tensor) -> Tensor:
    """Eq. 8, REINFORCE, over E episodes."""
    return -(rewards_E.float() * log_probabilities_E).mean()


def listed_loss(log_probabilities_E: Tensor, rewards_E: Tensor) -> Tensor:
    """Eq. 8 as an exact mean over one task's listed plans, less a bonus for entropy.

    At its least, a plan's probability goes with exp(expected reward / temperature). Plans that are
    about as good are then about as likely, so the policy's spread is its doubt.
    """
    total = log_probabilities_E.logsumexp(0)
    log_q_E = log_probabilities_E - total
    # The second term keeps it to the kinds of plan that have been tried.
    return log_q_E.exp() @ (TEMPERATURE * log_q_E - rewards_E) - TEMPERATURE * total
