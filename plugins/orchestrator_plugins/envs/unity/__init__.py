"""Unity ML-Agents builds, over their gRPC protocol. The names here are for custom side channels."""

from orchestrator_plugins.envs.unity.side_channels import Message, SideChannel

__all__ = ["Message", "SideChannel"]
