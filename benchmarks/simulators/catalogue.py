"""The simulators: what to install, and how a user names each on the command line."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Simulator:
    """`{site}` in a keyword argument or a variable stands for the folder of the installed packages."""

    name: str
    adapter: str
    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    overrides: tuple[str, ...] = ("algo=ippo",)
    packages: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()
    """Installed last and without their dependencies, for a package that is broken on today's."""
    variables: Mapping[str, str] = field(default_factory=dict)


def as_overrides(values: Mapping[str, Any], prefix: str = "++env.kwargs") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from as_overrides(value, f"{prefix}.{key}")
        else:
            yield f"{prefix}.{key}={value!r}"


SUMO = Simulator(
    "sumo",
    "pettingzoo",
    "sumo_rl:parallel_env",
    {
        "net_file": "{site}/sumo_rl/nets/2x2grid/2x2.net.xml",
        "route_file": "{site}/sumo_rl/nets/2x2grid/2x2.rou.xml",
        "num_seconds": 1000,
    },
    packages=("sumo-rl==1.4.5", "libsumo==1.28.0", "sumo-data==1.28.0", "sumolib==1.28.0", "traci==1.28.0"),
    pins=("pettingzoo==1.24.3",),  # the last with the class `agent_selector`
    variables={"SUMO_HOME": "{site}/sumo_data", "LIBSUMO_AS_TRACI": "quiet"},
)
HIGHWAY = Simulator(
    "highway",
    "gymnasium",
    "highway_env:intersection-multi-agent-v1",
    overrides=("algo=iql", "wrapper=entities", "algo.attention=true"),
    packages=("highway-env==1.12.2",),
)
BATTLE = Simulator(
    "battle",
    "pettingzoo",
    "magent2.environments.battle_v4",
    {"map_size": 12},
    ("algo=iql", "+algo@teams.blue=random"),
    packages=("magent2==0.3.4",),
)
FULL_BATTLE = replace(BATTLE, kwargs={}, overrides=("algo=ippo", "+algo@teams.blue=random"))
PISTONBALL = Simulator(
    "pistonball",
    "pettingzoo",
    "pettingzoo.butterfly.pistonball_v6",
    packages=("pygame-ce>=2.5", "pymunk==7.4.0"),
)
ZOMBIES = Simulator(
    "zombies", "pettingzoo", "pettingzoo.butterfly.knights_archers_zombies_v11", packages=("pygame-ce>=2.5",)
)
MOBILE = Simulator("mobile", "gymnasium", "mobile_env:mobile-small-ma-v0", packages=("mobile-env==2.1.0",))
POGEMA = Simulator(
    "pogema",
    "pettingzoo",
    "pogema:pogema_v0",
    {"grid_config": {"integration": "PettingZoo", "num_agents": 4}},
    # It needs wrappers that pass attributes on, as before Gymnasium 1. Its own pin of numpy is needless.
    pins=("pogema==1.4.0", "gymnasium==0.28.1", "jax-jumpy==1.0.0", "pettingzoo==1.24.3", "pydantic<2"),
)
CHEETAH = Simulator(
    "cheetah",
    "pettingzoo",
    "gymnasium_robotics.mamujoco_v1",
    {"scenario": "HalfCheetah", "agent_conf": "2x3"},
    ("algo=mappo",),
    packages=("gymnasium-robotics==1.4.2", "mujoco==4.2.0"),
)
OVERCOOKED = Simulator(
    "overcooked", "jaxmarl", "overcooked_v2", {"layout": "cramped_room"}, packages=("jaxmarl==0.2.0",)
)
SLOW = Simulator("slow", "pettingzoo", f"{Path(__file__).absolute().with_name('kiln.py')}:Kiln")
