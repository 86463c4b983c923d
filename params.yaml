# Every key is described in docs/params.md.
env: Hopper-v5
seeds: [0, 1, 2]

behaviors:  # online agents; each leaves its policy and everything it experienced
  explorer: {algorithm: ddpg, hidden: [64, 64], steps: 30_000, noise: 0.5}
  expert: {algorithm: ddpg, hidden: [64, 64], steps: 30_000, noise: 0.1}

datasets:  # every agent trains on every dataset, with every seed
  final: {kind: replay, source: data/behaviors/explorer}
  concurrent: {kind: replay, source: data/behaviors/expert, growing: true}
  imitation: {kind: rollout, source: data/behaviors/expert, steps: 20_000}
  # imperfect: {kind: rollout, source: data/behaviors/expert, steps: 20_000, noise: 0.3, random_action_prob: 0.3}
  # mine: {kind: file, source: logs/robot.hdf5, env: Hopper-v5}  # env: null without a simulator

agents:  # the key is a label, so one algorithm can appear twice
  ddpg:
    algorithm: ddpg
    hidden: [64, 64]
    gamma: 0.99
    tau: 0.005
    per_dataset: {concurrent: {updates: 30_000}}  # one for each row, as in the paper
  bcq:
    algorithm: bcq
    hidden: [64, 64]
    vae_hidden: [64, 64]
    gamma: 0.99
    tau: 0.005
    phi: 0.05
    per_dataset: {concurrent: {updates: 30_000}}
    # sweep: {phi: [0.01, 0.05, 0.2]}

train: {updates: 10_000, snapshots: 5, precision: auto}
evaluate: {episodes: 10, value_pairs: 30, fqe: false, select: logs}
compute: {workers: auto, device: auto}  # where work runs; editing it reruns nothing
tracking: {experiment: offrl}  # MLFLOW_TRACKING_URI overrides the local database
