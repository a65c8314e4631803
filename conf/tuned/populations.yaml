# With sized_for, an update sees as many agents' steps at any size, so these also serve grown teams.
- algo: att_maddpg
  env: food_collect
  settings:
    algo: &growing
      agent_id: false
      normalise_observations: false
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
    eval: &seldom {episodes: 32, every: 20000}

- algo: att_maddpg
  env: grassland
  settings:
    algo: &fighting
      <<: *growing
      embedding: 24
      nearest: 4
      reward: own
      reward_scale: 5.0  # the shaping is faint,
      huber: 5.0  # and rare kills would drown it
      fine_tune: 0.9
      sized_for: 5
      batch_size: 128
      update_every: 128
    train: {steps: 100000, worlds: 128}
    eval: *seldom
    workflow:
      # Sheep learn to dodge only in a crowd, so most of the time goes to one game at the last size.
      epc: {top: [2, 1], budget_shares: [0.65, 0.15, 1.6]}

- algo: att_maddpg
  env: adversarial
  settings:
    algo: {<<: *fighting, huber: 2.0, fine_tune: 0.5, sized_for: 8, batch_size: 80, update_every: 80, warmup: 1600}
    train: {steps: 50000, worlds: 64}
    eval: *seldom

- algo: [maddpg, mean_field]
  env: grassland
  settings:
    algo:
      agent_id: false
      normalise_observations: false
      reward_scale: 5.0
      huber: 5.0
      gamma: 0.85
      leak: 0.1
      lr: 2.0e-3
      lr_final: 0.05
      tau: 0.1
      sized_for: 5
      batch_size: 256
      update_every: 128
      warmup: 3200
      replay_size: 100000
    train: {steps: 600000, worlds: 128}
    eval: {episodes: 32}
