apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: second-run}
spec:
  model: smol
  train:
    dataset: tickets
    epochs: 2
    batchSize: 8
    learningRate: 1e-3
    seed: 1
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: soup}
spec:
  model: smol
  gates: [quality]
  merge:
    strategy: linear
    sources:
      - {adapter: router, weight: 0.5}
      - {adapter: second-run, weight: 0.5}
---
apiVersion: soupctl.dev/v1
kind: Release
metadata: {name: soup}
spec:
  adapter: soup
  sign: {publicKey: keys/release.pub}
