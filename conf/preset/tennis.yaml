# Tennis counts as solved when 100 consecutive training episodes score 0.5 on average.
- env: [tennis, unity]
  settings:
    stop: &solved {metric: train/score, threshold: 0.5, window: 100}
    eval: {metric: eval/score}

# The settings of tuned/tennis.yaml.
- algo: maddpg
  env: tennis
  settings:
    algo: &maddpg
      agent_id: false
      normalise_observations: false
      reward: team
      reward_scale: 1000.0
      logit_penalty: 1.0
      leak: 0.05
      gamma: 0.98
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
    eval: {every: 50000, metric: eval/score}
    stop: *solved

# A real player is one slow court, so each step is learned from 16 times as often.
- algo: maddpg
  env: unity
  settings:
    algo: {<<: *maddpg, update_every: 4, warmup: 8000, lr: 2.0e-3, lr_final: 0.1, tau: 0.1, noise_final: 0.1}
    train: {steps: 400000, horizon: 120000, worlds: 1}
    eval: {every: 10000, episodes: 10, metric: eval/score}
    stop: *solved
