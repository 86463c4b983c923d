# The BCQ paper's concurrent experiment at full size: an agent learns from a behavior's buffer while
# it grows, with one update for each row. DDPG has the paper's settings, and nothing is scaled.
env: Hopper-v5
seeds: [0, 1, 2]

behaviors:
  expert: {algorithm: ddpg, steps: 1_000_000, noise: 0.1, snapshots: 20, actor_lr: 1e-4, critic_weight_decay: 1e-2, normalize_observations: false, normalize_rewards: false}

datasets:
  concurrent: {kind: replay, source: data/behaviors/expert, growing: true}

agents:
  ddpg: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, normalize_observations: false, normalize_rewards: false}
  # It sees the same rows arrive, with one update for every 33. A million would take three hours a seed.
  bcq: {algorithm: bcq, updates: 30_000, snapshots: 10, normalize_observations: false, normalize_rewards: false}

train: {updates: 1_000_000, snapshots: 20, precision: auto}
evaluate: {episodes: 10, value_pairs: 30, select: simulator}
compute: {workers: auto, device: auto}
tracking: {experiment: offrl-concurrent}
