# The listener's last distance from its goal, as in docs/results.md.
method: grid
seeds: 3
overrides:
  [env=simple_speaker_listener, seed=10, eval.episodes=1000, eval.worlds=1000, eval.every=50000, eval.metric=eval/distance, eval.mode=min]
parameters:
  algo: [maddpg, mappo, random]
