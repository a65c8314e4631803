"""The names that tensors had, and saved policies."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator import Tree
from orchestrator.blocks import NetworkPolicy, weight_sets

Renames = Sequence[tuple[str, str]]

_ENCODER = [
    (r"\bencoder\.copies", "encoder.plugin.copies"),
    (r"\bencoder\.(observer|embeddings)", r"encoder.attention.\1"),
]
_LSTMS = [(r"^encoder\.projections\.(\d+)", r"projections.\1.0"), (r"^encoder\.", "")]


def renamed(tensors: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    """In their order, which is also that of the flat buffers."""
    names = list(tensors)
    for pattern, replacement in renames:
        names = [re.sub(pattern, replacement, name, count=1) for name in names]
    return dict(zip(names, tensors.values(), strict=True))


def _ppo_network(options: Any, within: str) -> Renames:
    layers = [
        (r"^(\d+)\.network\.rest\.", rf"\1.{within}head."),
        (r"^(\d+)\.network\.(first|gru)", rf"\1.{within}encoder.\2"),
    ]
    if not options.recurrent:  # the first layer and the rest are now one MLP
        layers = [(r"^(\d+)\.network\.first\.", rf"\1.{within}head.")] + [
            (rf"^(\d+)\.network\.rest\.(weight|bias){layer}$", rf"\1.{within}head.\g<2>{layer + 1}")
            for layer in range(len(options.hidden))
        ]
    return [
        *layers,
        (r"^(\d+)\.senses\.", rf"\1.{within}encoder/"),
        (r"\.overview\.senses\.(\d+)\.", r".joint.encoders.\1/"),
        (r"/encoder\.copies", ".plugin.copies"),
        (r"/encoder\.", ".attention."),
        (r"/normaliser\.", ".normalisers.0."),
        ("/", "."),
        (r"\.overview\.state\.", ".joint.state.normalisers.0."),
        (r"\.overview\.layer\.", ".central."),
        (r"^(\d+)\.log_std$", r"\1.log_std.value"),
    ]


def actor_renames(options: Any) -> Renames:
    plugged = int(bool(options.network))
    return {
        "ddpg": [(r"^networks\.", ""), *_ENCODER],
        "sac": [
            (r"^(\d+)\.network\.0\.copies", r"\1.encoder.plugin.copies"),
            (r"^(\d+)\.network\.\d", r"\1.head"),
        ],
        "qlearning": [
            (r"^networks\.", ""),
            (r"^(\d+)\.normaliser", r"\1.encoder.normalisers.0"),
            (r"^(\d+)\.front\.0\.copies", r"\1.encoder.plugin.copies"),
            (rf"^(\d+)\.front\.{plugged}", r"\1.encoder.first"),
            (r"^(\d+)\.gru", r"\1.encoder.gru"),
        ],
        "ppo": _ppo_network(options, ""),
        "bicnet": _LSTMS,
    }[options.family]


def critic_renames(options: Any) -> Renames:
    if options.family == "sac":
        as_a_team = options.central_critic and options.share_weights and options.reward == "team"
        return [(r"^pairs\.(\d+)\.twins\.(\d)", r"\2.head" if as_a_team else r"\2.networks.\1.head")]
    return {
        "ddpg": [
            (r"^(\d)\.network\.", r"\1.head."),
            (r"^(\d)\.networks\.(\d+)\.", r"\1.networks.\2.head."),
            (r"^(\d)\.encoders\.(\d+)\.(observer|embeddings)", r"\1.encoders.\2.attention.\3"),
            (r"^(\d)\.encoders\.(\d+)\.(weight|bias)", r"\1.networks.\2.head.\3"),
        ],
        "ppo": _ppo_network(options, "network."),
        "bicnet": _LSTMS,
    }[options.family]


def upgraded_policy(policy: NetworkPolicy, stored: Tree) -> Tree:
    options = policy.options
    if options.family == "ddpg":
        return {"weights": renamed(stored["weights"], actor_renames(options)), "sets": stored["sets"]}
    weights = renamed(stored, actor_renames(options))
    weights = {name: own for name, own in weights.items() if not name.startswith("next_observations.")}
    sets = {
        group.name: weight_sets(len(own := weights.get(f"{index}.head.bias0", [0])), shared=len(own) == 1)
        for index, group in enumerate(policy.groups)
    }
    return {"weights": weights, "sets": sets}


def upgraded_memory(policy: NetworkPolicy, stored: Tree) -> Tree:
    """The team LSTMs kept theirs for the whole team, as `[1, world x agent, units]`. Others' is as it was."""
    if (
        policy.options.family != "bicnet"
        or stored.keys() != {"output", "cell"}
        or stored.keys() == policy.codecs.keys()
    ):
        return stored
    sizes = [group.size for group in policy.groups]
    state = np.concatenate([stored["output"], stored["cell"]], axis=2)
    by_group = np.split(state.reshape(-1, sum(sizes), state.shape[2]), np.cumsum(sizes)[:-1], axis=1)
    return dict(zip(policy.codecs, by_group, strict=True))
