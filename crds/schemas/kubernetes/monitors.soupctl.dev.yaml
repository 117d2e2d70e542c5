apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: monitors.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Monitor
    singular: monitor
    plural: monitors
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Production outputs, which `drift` compares with a reference. It never stops `apply`.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
          spec:
            description: The desired state. No controller acts on it.
            type: object
            required:
            - source
            properties:
              lifecycle:
                description: Guards against accidents.
                type: object
                properties:
                  preventDestroy:
                    description: 'Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it still holds once the manifest is deleted. Default: `false`.'
                    type: boolean
              release:
                description: 'What is being served. Omitted beside `compare`: each release of both channels.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              source:
                description: 'Files, globs, keys or URLs: JSON Lines, or logs of OpenTelemetry, Langfuse, LiteLLM or OpenAI.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              compare:
                description: Judges a canary, in the place of the signals of drift.
                type: object
                required:
                - baseline
                - candidate
                - score
                properties:
                  baseline:
                    description: Its version is the one to beat.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                  candidate:
                    description: Its version is on trial.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                  score:
                    description: Where a row has its score from 0 to 1, as in `metadata.feedback`.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    minLength: 1
                  margin:
                    description: 'How much lower a mean score is still no worse. Default: `0.02`.'
                    type: number
                    minimum: 0
                    maximum: 1
                    exclusiveMaximum: true
              field:
                description: Where a row has its output, as in `reply.text`. Only for a layout that is not recognised.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
              model:
                description: 'Counts only outputs logged under this model name. Omitted: all.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
              dataset:
                description: "Its answers are the reference. Omitted: the outputs recorded at the release's gate."
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              window:
                description: 'How many of the latest outputs are compared. Default: `500`.'
                type: integer
                minimum: 10
                maximum: 10000
              minRows:
                description: 'With fewer in the window or the reference, it is not checked. Default: `50`.'
                type: integer
                minimum: 10
                maximum: 5000
              maxAgeHours:
                description: Leaves out older outputs, so that a log that has stopped is not checked.
                type: number
                minimum: 0
                exclusiveMinimum: true
              valid:
                description: 'What a well-formed output is. Omitted: any JSON.'
                type: object
                properties:
                  pattern:
                    description: A regular expression that is found in it.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  schemaFile:
                    description: A JSON Schema that it satisfies.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
              falseAlarmRate:
                description: 'How often a window like the reference may raise an alarm, over all signals. Default: `0.01`.'
                type: number
                minimum: 0.001
                maximum: 0.5
