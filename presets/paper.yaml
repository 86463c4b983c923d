# The BCQ paper's whole experiment: float32 and the exact algorithms. Run `offrl plan` first.
# DDPG has the paper's settings and, as there, neither observations nor rewards are scaled.
env: Hopper-v5
seeds: [0, 1, 2, 3, 4]

behaviors:
  hopper_explorer: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, env: Hopper-v5, steps: 1_000_000, noise: 0.5, snapshots: 20, precision: float32, normalize_observations: false, normalize_rewards: false}
  hopper_expert: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, env: Hopper-v5, steps: 1_000_000, noise: 0.1, snapshots: 20, precision: float32, normalize_observations: false, normalize_rewards: false}
  halfcheetah_explorer: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, env: HalfCheetah-v5, steps: 1_000_000, noise: 0.5, snapshots: 20, precision: float32, normalize_observations: false, normalize_rewards: false}
  halfcheetah_expert: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, env: HalfCheetah-v5, steps: 1_000_000, noise: 0.1, snapshots: 20, precision: float32, normalize_observations: false, normalize_rewards: false}
  walker_explorer: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, env: Walker2d-v5, steps: 1_000_000, noise: 0.5, snapshots: 20, precision: float32, normalize_observations: false, normalize_rewards: false}
  walker_expert: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, env: Walker2d-v5, steps: 1_000_000, noise: 0.1, snapshots: 20, precision: float32, normalize_observations: false, normalize_rewards: false}

datasets:
  hopper_final: {kind: replay, source: data/behaviors/hopper_explorer}
  hopper_concurrent: {kind: replay, source: data/behaviors/hopper_expert, growing: true}
  hopper_imitation: {kind: rollout, source: data/behaviors/hopper_expert, steps: 1_000_000}
  hopper_imperfect: {kind: rollout, source: data/behaviors/hopper_expert, steps: 100_000, noise: 0.3, random_action_prob: 0.3}
  halfcheetah_final: {kind: replay, source: data/behaviors/halfcheetah_explorer}
  halfcheetah_concurrent: {kind: replay, source: data/behaviors/halfcheetah_expert, growing: true}
  halfcheetah_imitation: {kind: rollout, source: data/behaviors/halfcheetah_expert, steps: 1_000_000}
  halfcheetah_imperfect: {kind: rollout, source: data/behaviors/halfcheetah_expert, steps: 100_000, noise: 0.3, random_action_prob: 0.3}
  walker_final: {kind: replay, source: data/behaviors/walker_explorer}
  walker_concurrent: {kind: replay, source: data/behaviors/walker_expert, growing: true}
  walker_imitation: {kind: rollout, source: data/behaviors/walker_expert, steps: 1_000_000}
  walker_imperfect: {kind: rollout, source: data/behaviors/walker_expert, steps: 100_000, noise: 0.3, random_action_prob: 0.3}

agents:
  ddpg: {algorithm: ddpg, actor_lr: 1e-4, critic_weight_decay: 1e-2, normalize_observations: false, normalize_rewards: false}
  bcq: {algorithm: bcq, normalize_observations: false, normalize_rewards: false}
  dqn: {algorithm: dqn, normalize_observations: false, normalize_rewards: false}
  bc: {algorithm: bc, normalize_observations: false, normalize_rewards: false}
  vae_bc: {algorithm: vae_bc, normalize_observations: false, normalize_rewards: false}

train: {updates: 1_000_000, snapshots: 20, precision: float32}
evaluate: {episodes: 10, value_pairs: 100}
compute: {workers: auto, device: auto}
tracking: {experiment: offrl-paper}
