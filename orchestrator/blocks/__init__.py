"""What algorithm authors share: networks, action encodings, optimisers and replay. It imports torch.

The blocks draw on torch's global generator, which the core seeds, saves, and shields from evaluation.
"""

from orchestrator.blocks.actions import ActionCodec
from orchestrator.blocks.advantages import generalised_advantages
from orchestrator.blocks.attention import EntityEncoder, attend
from orchestrator.blocks.batches import ObservationBatch, joined, masked_mean
from orchestrator.blocks.distributions import ActionDistribution
from orchestrator.blocks.episode_replay import EpisodeBatch, EpisodeReplay
from orchestrator.blocks.images import ImageEncoder
from orchestrator.blocks.networks import StackedMLP, load_weights, weight_sets
from orchestrator.blocks.normaliser import RunningNormaliser
from orchestrator.blocks.off_policy import ActionNoise, UpdateSchedule, other_teams_next_actions, team_alone
from orchestrator.blocks.optimiser import Optimiser, Target, linear_schedule
from orchestrator.blocks.plugged_network import PluggedNetwork
from orchestrator.blocks.recurrent import StackedGRU
from orchestrator.blocks.replay import Replay
from orchestrator.blocks.sorting import EntitySorter
from orchestrator.blocks.transition_replay import TransitionBatch, TransitionReplay
from orchestrator.play.random_policy import RandomPolicy
from orchestrator.play.saved_policy import SavedPolicy

__all__ = [
    "ActionCodec",
    "ActionDistribution",
    "ActionNoise",
    "EntityEncoder",
    "EntitySorter",
    "EpisodeBatch",
    "EpisodeReplay",
    "ImageEncoder",
    "ObservationBatch",
    "Optimiser",
    "PluggedNetwork",
    "RandomPolicy",
    "Replay",
    "RunningNormaliser",
    "SavedPolicy",
    "StackedGRU",
    "StackedMLP",
    "Target",
    "TransitionBatch",
    "TransitionReplay",
    "UpdateSchedule",
    "attend",
    "generalised_advantages",
    "joined",
    "linear_schedule",
    "load_weights",
    "masked_mean",
    "other_teams_next_actions",
    "team_alone",
    "weight_sets",
]
