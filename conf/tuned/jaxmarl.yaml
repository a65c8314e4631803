# Cooks that settle early never find the delivery, so the entropy bonus starts high. Rare things, such as a
# soup in hand, stand out only once they are normalised. Greedy cooks can block each other for good.
- algo: [ippo, mappo]
  env: jaxmarl
  when: {id: overcooked_v2}
  settings: &kitchen
    algo:
      agent_id: false
      reward: team
      optimiser: soap
      gamma: 0.98
      gae_lambda: 0.9
      lr: 6.0e-3
      lr_final: 0.1
      rollout_steps: 32
      epochs: 2
      minibatches: 4
      entropy: 0.15
      entropy_final: 0.02
    train: {steps: 2000000, worlds: 128}
    eval: {episodes: 16, worlds: 16, deterministic: false}

- algo: [ippo, mappo]
  env: jaxmarl
  when: {id: overcooked_v2, kwargs: {layout: cramped_room}}
  settings: &easy_kitchen {<<: *kitchen, train: {steps: 1000000, worlds: 128}}

- {algo: [ippo, mappo], env: jaxmarl, when: {id: overcooked_v2, kwargs: {layout: asymm_advantages}}, settings: *easy_kitchen}
- {algo: [ippo, mappo], env: jaxmarl, when: {id: overcooked_v2, kwargs: {layout: forced_coord}}, settings: *kitchen}

# Cooks that settle early keep to a slower way round the ring.
- algo: [ippo, mappo]
  env: jaxmarl
  when: {id: overcooked_v2, kwargs: {layout: coord_ring}}
  settings: &hard_kitchen {<<: *kitchen, train: {steps: 6000000, worlds: 128}}

# Only chance finds the long way to the delivery, and that must happen before the shaping has faded.
- algo: [ippo, mappo]
  env: jaxmarl
  when: {id: overcooked_v2, kwargs: {layout: counter_circuit}}
  settings: *hard_kitchen
