apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: smol}
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: orders}
spec:
  source: data/orders.jsonl  # Model-written and model-labelled: see data/README.md.
  columns: {prompt: message, completion: order}
  holdout: {share: 0.2}
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: extractor}
spec:
  model: smol
  gates: [quality]
  train:
    dataset: orders
    epochs: 3
    earlyStopping: true
    batchSize: 8
    learningRate: 1e-3
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: quality}
spec:
  checks:
    - name: fields
      metric: jsonFields
      maxNewTokens: 48
      worstSlice: 0.8  # Every field, on its own.
      maxDropFromRelease: 0.05
      minGainOverRival: 0.05
      rival:  # Was training needed? The base, told the fields and shown examples.
        model: smol
        examples: 8
        system: >-
          Write the order in the message as JSON, with the item in the singular, the quantity as a
          number, the city to deliver to or null, and whether it is urgent.
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: extractor}
spec:
  adapter: extractor
  version: 1.0.0
  sign: {publicKey: keys/release.pub}
  publish: [dist]
