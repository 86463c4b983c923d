# The BCQ paper's experiment on Hopper with its networks and a tenth of its rows: see docs/results.md.
# As in the paper, neither observations nor rewards are scaled.
env: Hopper-v5
seeds: [0, 1, 2]

behaviors:
  explorer: {algorithm: ddpg, steps: 100_000, noise: 0.5, precision: float32, normalize_observations: false, normalize_rewards: false}
  expert: {algorithm: ddpg, steps: 100_000, noise: 0.1, precision: float32, normalize_observations: false, normalize_rewards: false}

datasets:
  final: {kind: replay, source: data/behaviors/explorer}
  concurrent: {kind: replay, source: data/behaviors/expert, growing: true}
  imitation: {kind: rollout, source: data/behaviors/expert, steps: 100_000}
  imperfect: {kind: rollout, source: data/behaviors/expert, steps: 100_000, noise: 0.3, random_action_prob: 0.3}

agents:
  ddpg: {algorithm: ddpg, normalize_observations: false, normalize_rewards: false}
  bcq:
    algorithm: bcq
    normalize_observations: false
    normalize_rewards: false
    reuse_generative_model: true  # halves the time, but cannot follow a growing buffer
    per_dataset: {concurrent: {reuse_generative_model: false}}
  bc: {algorithm: bc, normalize_observations: false, normalize_rewards: false}

train: {updates: 30_000, snapshots: 10, precision: float32}
evaluate: {episodes: 10, value_pairs: 100}
compute: {workers: auto, device: auto}
tracking: {experiment: offrl-study}
