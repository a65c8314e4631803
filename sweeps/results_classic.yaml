# simple_spread under the original rules, as in docs/results.md.
method: grid
seeds: 3
overrides: [env=simple_spread, env.rules=classic, seed=10, eval.episodes=1000, eval.worlds=1000, eval.every=50000]
parameters:
  algo: [maddpg, mappo, qmix, random]
