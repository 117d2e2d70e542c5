apiVersion: soupctl.dev/v1
kind: Channel
metadata: {name: prod}
spec:
  versions: {router: 1.0.0}
---
apiVersion: soupctl.dev/v1
kind: Server
metadata: {name: prod}
spec:
  channel: prod
  type: llamacpp
  urls: ["http://127.0.0.1:8931"]
  dir: served
  gates: [quality]
