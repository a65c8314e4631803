# With sized_for, an update sees as many agents' steps at any size, so these also serve grown teams.
- algo: att_maddpg
  env: food_collect
  settings:
    algo: &attending
      embedding: 16
      reward: team
      gamma: 0.85
      lr: 5.0e-3
      lr_final: 0.05
      fine_tune: 0.3
      tau: 0.1
      sized_for: 3
      batch_size: 192
      update_every: 96
      warmup: 3200
      replay_size: 100000
    train: {steps: 120000, worlds: 128}
    eval: {episodes: 32, every: 20000}

- algo: att_maddpg
  env: grassland
  settings:
    algo: {<<: *attending, reward: own, gamma: 0.9, sized_for: 5, batch_size: 128, update_every: 64, nearest: 4}
    train: {steps: 80000, worlds: 128}
    eval: {episodes: 32, every: 20000}
