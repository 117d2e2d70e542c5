apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: base}
spec:
  source: hf://Qwen/Qwen2.5-0.5B-Instruct  # Its chat template writes tools and calls.
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: requests}
spec:
  source: data/requests.jsonl  # Model-written: see data/README.md.
  holdout: 0.25
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: clerk}
spec:
  model: base
  gates: [quality]
  train:
    dataset: requests
    lora: {rank: 16}
    epochs: 3
    batchSize: 8
    learningRate: 3e-4
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: quality}
spec:
  checks:
    - name: calls
      metric: toolCall
      minGainOverBase: 0.01  # Also over always making the commonest call.
      maxDropFromRelease: 0.16  # What chance explains, on this many rows.
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: clerk}
spec:
  adapter: clerk
  sign: {publicKey: keys/release.pub}
  publish: [dist]
