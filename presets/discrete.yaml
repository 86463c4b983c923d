# DQN's three targets, prioritized replay and discrete BCQ, CQL and IQL, against true values.
env: CartPole-v1
seeds: [0, 1, 2]

behaviors:
  learner: {algorithm: dqn, hidden: [64, 64], target: double, steps: 20_000, random_action_prob: 0.1}

datasets:
  final: {kind: replay, source: data/behaviors/learner}
  imitation: {kind: rollout, source: data/behaviors/learner, steps: 10_000}

agents:
  plain: {algorithm: dqn, hidden: [64, 64], target: plain}
  target_network: {algorithm: dqn, hidden: [64, 64], target: target_network, target_period: 50}
  double: {algorithm: dqn, hidden: [64, 64], target: double, target_period: 50}
  prioritized: {algorithm: dqn, hidden: [64, 64], target: double, target_period: 50, prioritized: true}
  bcq: {algorithm: discrete_bcq, hidden: [64, 64], tau: 0.02, lr: 1e-3}
  cql: {algorithm: discrete_cql, hidden: [64, 64]}
  iql: {algorithm: discrete_iql, hidden: [64, 64]}

train: {updates: 15_000, snapshots: 5}
evaluate: {episodes: 10, value_pairs: 50}
compute: {workers: auto, device: auto}
tracking: {experiment: offrl-discrete}
