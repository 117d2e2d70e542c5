- id: soupctl-validate
  name: soupctl validate
  description: Checks manifests and local data.
  entry: soupctl validate
  language: python
  pass_filenames: false
  always_run: true

- id: soupctl-plan
  name: soupctl plan
  description: Fails on a blocked plan, or on a lock that is conflicted or edited.
  entry: soupctl plan --no-refresh
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-push]
