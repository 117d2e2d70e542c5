apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: smol}
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: changes}
spec:
  source: data/changes.csv
  system: Label the change. Answer with one word, which is feat, fix, docs or test.
  holdout: 0.25
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: reviews}
spec:
  source: data/reviews.csv
  system: Label the change. Answer with one word, which is feat, fix, docs or test.
  holdout: 0.1  # For the validation loss.
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: draft}
spec:
  model: smol
  train:
    dataset: changes
    epochs: 5
    batchSize: 8
    learningRate: 1e-3
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: labeller}
spec:
  model: smol
  gates: [quality]
  train:
    method: dpo
    from: draft  # It gives the shape and the first weights, and is the reference.
    dataset: reviews
    beta: 0.5
    epochs: 3
    batchSize: 8
    learningRate: 1e-4
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: quality}
spec:
  checks:
    - name: accuracy
      metric: exactMatch
      dataset: changes
      split: holdout  # `draft` was trained on the rest.
      min: 0.6
      minGainOverBase: 0.3
      maxDropFromRelease: 0.2
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: labeller}
spec:
  adapter: labeller
  version: 1.0.0
  sign: {publicKey: keys/release.pub}
  publish: [dist]
