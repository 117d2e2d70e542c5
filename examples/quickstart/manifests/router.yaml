apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: smol}
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: tickets}
spec:
  source: data/tickets.csv  # Model-written and model-labelled: see data/README.md.
  columns: {prompt: text, completion: queue}
  system: Route the ticket. Answer with one word, which is billing, shipping, account or bug.
  holdout: 0.25
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: router}
spec:
  model: smol
  gates: [quality]
  train:
    dataset: tickets
    lora: {rank: 16}
    epochs: 2
    batchSize: 8
    learningRate: 1e-3
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: quality}
spec:
  checks:
    - name: accuracy
      metric: exactMatch
      min: 0.7
      minGainOverBase: 0.3  # Also over always giving the commonest answer.
      maxDropFromRelease: 0.15  # What chance explains, on 36 rows.
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: router}
spec:
  adapter: router
  version: 1.0.0
  sign: {publicKey: keys/release.pub}
  publish: [dist]
