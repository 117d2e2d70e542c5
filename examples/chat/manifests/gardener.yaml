apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: base}
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: advice}
spec:
  source: data/advice.jsonl  # Model-written: see data/README.md.
  holdout: 0.25
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: gardener}
spec:
  model: base
  gates: [quality]
  train:
    dataset: advice
    lora: {rank: 16}
    epochs: 3
    batchSize: 8
    learningRate: 1e-3
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: quality}
spec:
  checks:
    - name: fit
      metric: loss
      minGainOverBase: 0.05
      maxDropFromRelease: 0.14
    - name: wording
      metric: tokenF1
      maxNewTokens: 64
      minGainOverBase: 0.01
      maxDropFromRelease: 0.1
    - name: variety  # It may not give one answer to everything.
      metric: modeCollapse
      maxNewTokens: 64
      max: 0.5
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: gardener}
spec:
  adapter: gardener
  sign: {publicKey: keys/release.pub}
  publish: [dist]
