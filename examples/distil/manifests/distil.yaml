# The 360M model replies to tickets under a long system prompt. The 135M model learns to with none.
apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: smol}
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Model
metadata: {name: teacher}
spec:
  source: hf://HuggingFaceTB/SmolLM2-360M-Instruct
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: tickets}
spec:
  source: ../quickstart/data/tickets.csv  # Model-written and model-labelled.
  columns: {prompt: text}
  ignore: [queue]
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: taught}
spec:
  generate:
    prompts: tickets
    teacher: {model: teacher}
    system: |
      You are the first line of support for an online shop. Reply to the customer in one short sentence.
      Say that you are sorry, name their problem, and promise that the team will look into it today.
      Never ask a question, never give a list of steps, and never say that you are an AI.
    maxNewTokens: 48
    accept:
      - {builtin: regex, pattern: "(?i)sorry|apolog"}
  holdout: 0.25
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: pupil}
spec:
  model: smol
  gates: [like-its-teacher]
  train: {dataset: taught, epochs: 2, batchSize: 8, learningRate: 1e-3}
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: like-its-teacher}
spec:
  checks:
    - {name: wording, metric: tokenF1, maxNewTokens: 48, minGainOverBase: 0.1, maxDropFromRelease: 0.1}
    - {name: variety, metric: modeCollapse, maxNewTokens: 48, max: 0.5}
    - {name: brief, metric: stopRate, maxNewTokens: 48, min: 0.7}
