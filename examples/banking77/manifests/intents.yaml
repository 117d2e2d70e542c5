apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: smol}
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: train}
spec:
  source: data/train.csv
  pinned: true
  license: cc-by-4.0
  columns: {prompt: text, completion: category}
  system: >-
    You route customer messages for a retail bank. Read the message and answer with the one intent
    label that fits it best, in lower case with underscores, and nothing else. Never give advice,
    never ask a question, and never repeat account details.
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: test}
spec:
  source: data/test.csv
  pinned: true
  license: cc-by-4.0
  columns: {prompt: text, completion: category}
  system: >-
    You route customer messages for a retail bank. Read the message and answer with the one intent
    label that fits it best, in lower case with underscores, and nothing else. Never give advice,
    never ask a question, and never repeat account details.
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: intents}
spec:
  model: smol
  gates: [quality]
  train:
    dataset: train
    lora: {rank: 32, alpha: 64}
    epochs: 3
    batchSize: 16
    learningRate: 1e-3
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: quality}
spec:
  checks:
    - name: accuracy
      metric: exactMatch
      dataset: test
      min: 0.85
      minGainOverBase: 0.5
      maxDropFromRelease: 0.017
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: intents}
spec:
  adapter: intents
  version: 1.0.0
  sign: {publicKey: keys/release.pub}
