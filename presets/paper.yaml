# The BCQ paper's whole experiment: float32 and the exact algorithms. Run `offrl plan` first.
env: Hopper-v5
seeds: [0, 1, 2, 3, 4]

behaviors:
  hopper_explorer: {algorithm: ddpg, env: Hopper-v5, steps: 1_000_000, noise: 0.5, snapshots: 20, precision: float32}
  hopper_expert: {algorithm: ddpg, env: Hopper-v5, steps: 1_000_000, noise: 0.1, snapshots: 20, precision: float32}
  halfcheetah_explorer: {algorithm: ddpg, env: HalfCheetah-v5, steps: 1_000_000, noise: 0.5, snapshots: 20, precision: float32}
  halfcheetah_expert: {algorithm: ddpg, env: HalfCheetah-v5, steps: 1_000_000, noise: 0.1, snapshots: 20, precision: float32}
  walker_explorer: {algorithm: ddpg, env: Walker2d-v5, steps: 1_000_000, noise: 0.5, snapshots: 20, precision: float32}
  walker_expert: {algorithm: ddpg, env: Walker2d-v5, steps: 1_000_000, noise: 0.1, snapshots: 20, precision: float32}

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
  ddpg: {algorithm: ddpg}
  bcq: {algorithm: bcq}
  dqn: {algorithm: dqn}
  bc: {algorithm: bc}
  vae_bc: {algorithm: vae_bc}

train: {updates: 1_000_000, snapshots: 20, precision: float32}
evaluate: {episodes: 10, value_pairs: 100}
compute: {workers: auto, device: auto}
tracking: {experiment: offrl-paper}
