apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: smol}
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: quality}
spec:
  checks:
    - name: accuracy
      metric: exactMatch
      min: 0.5
      minGainOverBase: 0.01  # Also over always giving the commonest answer.
      maxDropFromRelease: 0.2  # What chance explains, on 20 rows.
      against: prod
---
apiVersion: soupctl.dev/v1
kind: ManifestSet
metadata: {name: customers}
spec:
  defaults: {rank: 16, version: 1.0.0, withdrawn: []}
  inputs:
    - {name: alder}
    - {name: aspen}
    - {name: birch, rank: 32}
    - {name: cedar}
    - {name: elm}
    - {name: hazel}
    - {name: larch}
    - {name: maple}
    - {name: oak}
    - {name: pine}
    - {name: rowan}
    - {name: willow}
  resources:
    - kind: Dataset
      metadata: {name: "${name}"}
      spec:
        source: "data/${name}.csv"  # Model-written and model-labelled: see data/README.md.
        columns: {prompt: text, completion: queue}
        system: Route the ticket. Answer with the name of one queue.
        holdout: 0.2
    - kind: Adapter
      metadata: {name: "${name}"}
      spec:
        model: smol
        gates: [quality]
        train: {dataset: "${name}", lora: {rank: "${rank}"}, epochs: 4, batchSize: 8, learningRate: 1e-3}
    - kind: Release
      metadata: {name: "${name}", labels: {tier: customer}}
      spec:
        adapter: "${name}"
        version: "${version}"
        withdrawn: "${withdrawn}"
        sign: {publicKey: keys/release.pub}
---
apiVersion: soupctl.dev/v1
kind: Channel
metadata: {name: staging}
spec:
  follow: {tier: customer}
---
apiVersion: soupctl.dev/v1
kind: Channel
metadata: {name: prod}
spec:
  after: {channel: staging}  # `soupctl promote prod` writes its `versions`.
