# The 360M model routes tickets under a long system prompt. The 135M model learns to do so with none.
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
  source: ../quickstart/data/tickets.csv  # Model-written and model-labelled. The teacher sees no label.
  promptTemplate: "Ticket: {text}\nQueue:"
  columns: {completion: queue}
---
apiVersion: soupctl.dev/v1
kind: Dataset
metadata: {name: taught}
spec:
  generate:
    prompts: tickets
    teacher: {model: teacher}
    system: |
      You sort support tickets into queues. Reply with exactly one word: billing, shipping, account or bug.
      billing is about charges, invoices, refunds and cards. shipping is about parcels, couriers and
      delivery. account is about passwords, logging in and profiles. bug is about errors and crashes.

      Ticket: I was billed for an order that I cancelled.
      Queue: billing
      Ticket: The courier took my box to the wrong street.
      Queue: shipping
      Ticket: I want to change the email address on my profile.
      Queue: account
      Ticket: The page goes blank when I press Save.
      Queue: bug
    maxNewTokens: 6
    accept:
      - {builtin: regex, pattern: "(?i)^\\W*(billing|shipping|account|bug)\\W*$"}
  holdout: 0.25
---
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: pupil}
spec:
  model: smol
  gates: [like-its-teacher]
  train: {dataset: taught, epochs: 3, batchSize: 8, learningRate: 1e-3}
---
apiVersion: soupctl.dev/v1
kind: Gate
metadata: {name: like-its-teacher}
spec:
  checks:
    - {name: agreement, metric: exactMatch, minGainOverBase: 0.3}
