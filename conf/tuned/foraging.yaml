# Rewards are rare, and most actions change a state's value very little. Small advantages keep the noise of
# learning from drowning those differences, and a short replay soon fills with the successes.
- algo: vdn
  env: gymnasium
  when: &foraging {id: "lbforaging:Foraging-8x8-2p-2f-coop-v3"}
  settings:
    algo:
      agent_id: false
      normalise_observations: true
      dueling: 0.05
      reward_scale: 10
      gamma: 0.85
      lr: 3.0e-3
      lr_final: 0.3
      tau: 0.05
      batch_size: 512
      update_every: 128
      warmup: 20000
      replay_size: 100000
      epsilon_final: 0.25
      epsilon_decay: 0.15
    train: {steps: 1200000, worlds: 128}
    eval: &evaluation {every: 200000, episodes: 50, worlds: 25}

- algo: mappo
  env: gymnasium
  when: *foraging
  settings:
    algo:
      agent_id: false
      reward: team
      gamma: 0.95
      gae_lambda: 0.9
      lr: 3.0e-3
      lr_final: 0.3
      rollout_steps: 50
      entropy: 0.003
    train: {steps: 600000, worlds: 64}
    eval: *evaluation
