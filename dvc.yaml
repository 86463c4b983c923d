# DVC pastes names from params.yaml into these commands, so the first of each pair checks them.
# A stage that reruns finds its unchanged jobs done: see docs/scaling.md.
vars:
  - mixtures: {}

stages:
  behave:
    foreach: ${behaviors}
    do:
      cmd:
        - python -m pipeline.storage.names
        - python -m pipeline behave ${key}
      params:
        - env
        - behaviors.${key}
      deps:
        - versions.json
        - pipeline/core
        - pipeline/blocks
        - pipeline/algorithms
        - pipeline/replay
        - pipeline/envs
        - pipeline/experiment
        - pipeline/work
        - pipeline/storage/buffers.py
        - pipeline/storage/results.py
        - pipeline/storage/snapshots.py
        - pipeline/stages/grid.py
        - pipeline/stages/jobs.py
        - pipeline/stages/behave.py
      outs:
        - data/behaviors/${key}

  collect:
    foreach: ${datasets}
    do:
      cmd:
        - python -m pipeline.storage.names
        - python -m pipeline collect ${key}
      params:
        - env
        - datasets.${key}
      deps:
        - ${item.source}
        - versions.json
        - pipeline/core
        - pipeline/blocks
        - pipeline/algorithms
        - pipeline/envs
        - pipeline/experiment
        - pipeline/work
        - pipeline/storage/buffers.py
        - pipeline/storage/formats
        - pipeline/storage/onnx_policies.py
        - pipeline/storage/params.py
        - pipeline/storage/results.py
        - pipeline/storage/selection.py
        - pipeline/storage/snapshots.py
        - pipeline/stages/grid.py
        - pipeline/stages/jobs.py
        - pipeline/stages/collect.py
      outs:
        - data/buffers/${key}.parquet

  mix:
    foreach: ${mixtures}
    do:
      cmd:
        - python -m pipeline.storage.names
        - python -m pipeline mix ${key}
      params:
        - mixtures.${key}
      deps:
        - ${item.first}
        - ${item.second}
        - versions.json
        - pipeline/core
        - pipeline/storage/buffers.py
        - pipeline/storage/formats
        - pipeline/storage/params.py
        - pipeline/storage/selection.py
        - pipeline/stages/collect.py
      outs:
        - data/mixtures/${key}.parquet

  train:
    matrix:
      dataset: ${datasets}
      agent: ${agents}
    cmd:
      - python -m pipeline.storage.names
      - python -m pipeline train ${item.dataset} ${item.agent}
    params:
      - seeds
      - train
      - agents.${item.agent}
    deps:
      - data/buffers/${item.dataset}.parquet
      - versions.json
      - pipeline/core
      - pipeline/blocks
      - pipeline/algorithms
      - pipeline/replay
      - pipeline/experiment/learner.py
      - pipeline/experiment/policy.py
      - pipeline/experiment/training.py
      - pipeline/work/train.py
      - pipeline/storage/buffers.py
      - pipeline/storage/results.py
      - pipeline/storage/snapshots.py
      - pipeline/stages/grid.py
      - pipeline/stages/jobs.py
      - pipeline/stages/train.py
    outs:
      - data/runs/${item.dataset}/${item.agent}

  evaluate:
    matrix:
      dataset: ${datasets}
      agent: ${agents}
    cmd:
      - python -m pipeline.storage.names
      - python -m pipeline evaluate ${item.dataset} ${item.agent}
    params:
      - seeds
      - evaluate
    deps:
      - data/buffers/${item.dataset}.parquet
      - data/runs/${item.dataset}/${item.agent}
      - versions.json
      - pipeline/core
      - pipeline/blocks
      - pipeline/algorithms
      - pipeline/replay
      - pipeline/envs
      - pipeline/experiment
      - pipeline/work/evaluate.py
      - pipeline/storage/buffers.py
      - pipeline/storage/results.py
      - pipeline/storage/snapshots.py
      - pipeline/stages/jobs.py
      - pipeline/stages/evaluate.py
    outs:
      - data/evaluations/${item.dataset}/${item.agent}

  evaluate_behavior:
    foreach: ${behaviors}
    do:
      cmd:
        - python -m pipeline.storage.names
        - python -m pipeline evaluate_behavior ${key}
      params:
        - evaluate
      deps:
        - data/behaviors/${key}
        - versions.json
        - pipeline/core
        - pipeline/blocks
        - pipeline/algorithms
        - pipeline/replay
        - pipeline/envs
        - pipeline/experiment
        - pipeline/work/evaluate.py
        - pipeline/storage/buffers.py
        - pipeline/storage/results.py
        - pipeline/storage/snapshots.py
        - pipeline/stages/jobs.py
        - pipeline/stages/evaluate.py
      outs:
        - data/evaluations/_behaviors/${key}

  report:
    cmd: python -m pipeline report
    params:
      - seeds
      - datasets
      - agents
    deps:
      - data/buffers
      - data/evaluations
      - versions.json
      - pipeline/core
      - pipeline/reporting
      - pipeline/storage/summary.py
      - pipeline/stages/report.py
    outs:
      - reports/index.html
      - reports/results.csv
      - reports/datasets.json
      - reports/summary.txt
      - reports/table.md
      - reports/table.tex
      - reports/figure.png
      - reports/figure.pdf
      - reports/figures
    metrics:
      - reports/metrics.json

  publish:
    cmd: python -m pipeline publish
    always_changed: true
    deps:
      - reports/index.html

plots:
  - reports/figure.png
  - return:
      template: curves
      x: update
      y: {reports/results.csv: return}
  - value_estimate:
      template: curves
      x: update
      y: {reports/results.csv: value_estimate}
  - true_value:
      template: curves
      x: update
      y: {reports/results.csv: true_value}
