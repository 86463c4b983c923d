# DVC pastes names from params.yaml into these commands, so the first of each pair checks them.
# A stage that reruns finds its unchanged jobs done: see docs/scaling.md.
vars:
  - mixtures: {}

stages:
  versions:
    cmd: python -m pipeline versions
    always_changed: true
    outs:
      - versions.json:
          cache: false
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
