"""A stochastic policy's distribution over discrete branches and continuous values together."""

import math

import numpy as np
import torch
from torch import Tensor

from orchestrator.contracts.environment import Actions
from orchestrator.contracts.spec import ActionSpace, Array

# Far below any logit, yet finite, so that an agent with no allowed action gives no NaN.
_FORBIDDEN = -1e9
_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


class ActionDistribution:
    """A categorical for each branch and a Gaussian for each continuous value, all independent.

    `outputs` are each branch's logits, then the means, on a scale on which the bounds are -1 and 1. A draw is
    float `[..., branches + continuous]`: each branch's choice, then the values before they are cut to size.
    """

    def __init__(
        self, space: ActionSpace, outputs: Tensor, log_std: Tensor, masks: Tensor | None = None
    ) -> None:
        self._space, self._log_std = space, log_std
        self._mean = outputs[..., space.choices :]
        logits = outputs[..., : space.choices] if space.continuous else outputs
        if masks is not None:
            logits = logits.masked_fill(~masks, _FORBIDDEN)
        # With the choices as the first axis, torch's softmax and sums are several times faster.
        logits = logits.movedim(-1, 0).contiguous()
        branches = [logits] if len(space.branches) == 1 else logits.split_with_sizes(space.branches)
        self._log_probs = [branch.log_softmax(0) for branch in branches]

    def _noisy_scores(self) -> list[Tensor]:
        """The largest of the logits plus Gumbel noise is a draw from their softmax."""
        return [own - torch.rand_like(own).clamp_(min=1e-20).log_().neg_().log_() for own in self._log_probs]

    def sample(self) -> Tensor:
        scores = self._noisy_scores()
        if not self._space.continuous:
            return self._draw(scores, self._mean)
        return self._draw(scores, self._mean + self._log_std.exp() * torch.randn_like(self._mean))

    def mode(self) -> Tensor:
        return self._draw(self._log_probs, self._mean)

    @staticmethod
    def _draw(scores: list[Tensor], values: Tensor) -> Tensor:
        return torch.cat([*(own.max(0).indices.unsqueeze(-1) for own in scores), values], dim=-1)

    def sample_one_hot(self) -> Tensor:
        """`[..., choices]`: a draw of the branches alone, with the gradient of their probabilities."""
        drawn = [
            torch.zeros_like(own).scatter_(0, own.detach().max(0, keepdim=True).indices, 1.0)
            for own in self._noisy_scores()
        ]
        probabilities = torch.cat(self._log_probs).exp()
        return (torch.cat(drawn) + (probabilities - probabilities.detach())).movedim(0, -1)

    def log_prob(self, draws: Tensor) -> Tensor:
        terms = [
            own.gather(0, draws[None, ..., branch].long()).squeeze(0)
            for branch, own in enumerate(self._log_probs)
        ]
        if self._space.continuous:
            z = (draws[..., len(terms) :] - self._mean) / self._log_std.exp()
            terms.append((-z.square() / 2 - self._log_std - _LOG_SQRT_2PI).sum(-1))
        return sum(terms[1:], terms[0])

    def entropy(self) -> Tensor:
        terms = [-(own.exp() * own).sum(0) for own in self._log_probs]
        if self._space.continuous:
            terms.append((self._log_std + 0.5 + _LOG_SQRT_2PI).expand_as(self._mean).sum(-1))
        return sum(terms[1:], terms[0])

    def encoded(self, draws: Tensor) -> Tensor:
        """Draws in the encoding of `ActionCodec`, before they are cut to size."""
        one_hot = [
            draws[..., branch, None] == torch.arange(size, device=draws.device)
            for branch, size in enumerate(self._space.branches)
        ]
        return torch.cat([*one_hot, draws[..., len(one_hot) :]], dim=-1)

    def actions(self, draws: Array) -> Actions:
        """Draws as the environment takes them, within the space's bounds."""
        space = self._space
        discrete, values = draws[..., : len(space.branches)], draws[..., len(space.branches) :]
        if space.continuous:
            low, high = np.array(space.low, np.float32), np.array(space.high, np.float32)
            values = np.clip((high + low) / 2 + (high - low) / 2 * values, low, high)
        return Actions(discrete.astype(np.int64), values)
