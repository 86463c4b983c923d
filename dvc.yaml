# DVC pastes names from params.yaml into these commands, so the first of each pair checks them.
# versions.json holds digests of the code. A stage that reruns finds its unchanged jobs done.
vars:
  - mixtures: {}

stages:
  versions:
    cmd: python -m offrl versions
    always_changed: true
    outs:
      - versions.json: {cache: false}

  behave:
    foreach: ${behaviors}
    do:
      cmd: [&names python -m offrl.pipeline.config.names, "python -m offrl behave ${key}"]
      params: [env, "behaviors.${key}", versions.json: [stages.behave, "behaviors.${key}"]]
      outs: ["data/behaviors/${key}"]

  collect:
    foreach: ${datasets}
    do:
      cmd: [*names, "python -m offrl collect ${key}"]
      params: [env, "datasets.${key}", versions.json: [stages.collect, "datasets.${key}"]]
      deps: ["${item.source}"]
      outs: ["data/buffers/${key}.parquet"]

  mix:
    foreach: ${mixtures}
    do:
      cmd: [*names, "python -m offrl mix ${key}"]
      params: ["mixtures.${key}", versions.json: [stages.mix, "mixtures.${key}"]]
      deps: ["${item.first}", "${item.second}"]
      outs: ["data/mixtures/${key}.parquet"]

  train:
    matrix:
      dataset: ${datasets}
      agent: ${agents}
    cmd: [*names, "python -m offrl train ${item.dataset} ${item.agent}"]
    params:
      - seeds
      - train
      - agents.${item.agent}
      - versions.json: [stages.train, "agents.${item.agent}"]
    deps: ["data/buffers/${item.dataset}.parquet"]
    outs: ["data/runs/${item.dataset}/${item.agent}"]

  evaluate:
    matrix:
      dataset: ${datasets}
      agent: ${agents}
    cmd: [*names, "python -m offrl evaluate ${item.dataset} ${item.agent}"]
    params:
      - seeds
      - evaluate
      - datasets.${item.dataset}
      - versions.json: [stages.evaluate, "datasets.${item.dataset}", "agents.${item.agent}"]
    deps: ["data/buffers/${item.dataset}.parquet", "data/runs/${item.dataset}/${item.agent}"]
    outs: ["data/evaluations/${item.dataset}/${item.agent}"]

  evaluate_behavior:
    foreach: ${behaviors}
    do:
      cmd: [*names, "python -m offrl evaluate_behavior ${key}"]
      params: [evaluate, versions.json: [stages.evaluate_behavior, "behaviors.${key}"]]
      deps: ["data/behaviors/${key}"]
      outs: ["data/evaluations/_behaviors/${key}"]

  estimate_logs:
    cmd: python -m offrl estimate_logs
    params: [seeds, agents, evaluate, versions.json: [stages.estimate_logs, datasets, agents, policies]]
    deps: [data/buffers, data/runs, data/evaluations]
    outs: [data/estimates]

  report:
    cmd: python -m offrl report
    params: [seeds, behaviors, datasets, agents, versions.json: [stages.report]]
    deps: [data/buffers, data/evaluations, data/estimates]
    outs:
      - reports/index.html
      - reports/results.csv
      - reports/estimates.csv
      - reports/selection.json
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
    cmd: python -m offrl publish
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
