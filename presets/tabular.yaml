# Finite MDPs, where true values and the extrapolation error are exact.
env: FrozenLake-v1
seeds: [0, 1, 2, 3, 4]

behaviors:
  walker: {algorithm: q_learning, env: CliffWalking-v1, env_kwargs: {max_episode_steps: 100}, steps: 20_000, random_action_prob: 0.1}
  wanderer: {algorithm: random, steps: 50_000}

datasets:
  # Only the best path. Every step costs, so the actions that were never tried look best.
  incomplete: {kind: rollout, source: data/behaviors/walker, steps: 1_300}
  # Every pair, on slippery ice. A constant rate keeps Q noisy, and a maximum picks up the noise.
  slippery: {kind: replay, source: data/behaviors/wanderer}

agents:
  q_learning: {algorithm: q_learning, lr: 0.2, lr_decay: 0}
  double_q_learning: {algorithm: double_q_learning, lr: 0.2, lr_decay: 0}
  bcql: {algorithm: bcql, lr: 0.2, lr_decay: 0}

train: {updates: 10_000, snapshots: 10}
evaluate: {episodes: 100, value_pairs: 1000}
compute: {workers: auto, device: auto}
tracking: {experiment: offrl-tabular}
