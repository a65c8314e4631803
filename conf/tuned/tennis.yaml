# preset/tennis.yaml repeats these, with a goal.
- algo: maddpg
  env: tennis
  settings:
    algo:
      agent_id: false
      normalise_observations: false
      reward: team
      reward_scale: 1000.0  # observations reach 30, and an untrained critic's values would drown rewards of 0.1
      logit_penalty: 1.0
      leak: 0.05
      gamma: 0.98  # a shot must be worth the partner's answer, some 20 steps later
      lr: 4.0e-3
      lr_final: 0.02
      tau: 0.2
      policy_delay: 2
      update_every: 64
      warmup: 30000
      replay_size: 400000
      noise_kind: ou
      ou_theta: 0.5
      noise: 0.4
      noise_final: 0.05
    train: {steps: 750000, worlds: 64}
    eval: {every: 50000}
