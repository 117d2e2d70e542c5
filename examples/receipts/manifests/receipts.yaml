apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: smolvlm}
spec:
  source: hf://HuggingFaceTB/SmolVLM-256M-Instruct
  processorArgs: {do_image_splitting: false}  # One tile for each image, in the place of 17.
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: receipts}
spec:
  source: data/receipts.csv  # Written by draw.py.
  holdout: {share: 0.25}
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: reader}
spec:
  model: smolvlm
  gates: [quality]
  train:
    dataset: receipts
    epochs: 3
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
      maxNewTokens: 56
      worstSlice: 0.7  # Every field, on its own.
      minGainOverRival: 0.1
      rival:  # Was training needed? The base, told the fields and shown examples.
        model: smolvlm
        examples: 2
        system: >-
          Write the receipt's shop, its date as YYYY-MM-DD and its total, as JSON with the keys
          shop, date and total.
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: reader}
spec:
  adapter: reader
  version: 1.0.0
  sign: {publicKey: keys/release.pub}
  publish: [dist]
