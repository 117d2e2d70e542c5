apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gates.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Gate
    singular: gate
    plural: gates
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Checks that an adapter must pass before release. It runs once for each adapter naming it.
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
            - checks
            properties:
              lifecycle:
                description: Guards against accidents.
                type: object
                properties:
                  preventDestroy:
                    description: 'Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it still holds once the manifest is deleted. Default: `false`.'
                    type: boolean
              checks:
                description: All must pass.
                type: array
                minItems: 1
                items:
                  type: object
                  required:
                  - name
                  - metric
                  properties:
                    name:
                      description: Names the check in reports and attestations.
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                      pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                    metric:
                      description: How rows are scored.
                      type: string
                      enum:
                      - exactMatch
                      - classification
                      - contains
                      - regex
                      - numeric
                      - tokenF1
                      - jsonValid
                      - jsonSchema
                      - jsonFields
                      - toolCall
                      - python
                      - judge
                      - multipleChoice
                      - loss
                      - perplexity
                      - preferenceAccuracy
                      - forgetting
                      - overRefusal
                      - underRefusal
                      - modeCollapse
                      - repetition
                      - memorization
                      - stopRate
                      - lmEval
                    dataset:
                      description: "Scores its rows. Omitted: the holdout of the adapter's own dataset."
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                      pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                    split:
                      description: 'Which rows of that `dataset` are scored. Default: `all`.'
                      type: string
                      enum:
                      - all
                      - holdout
                    maxRows:
                      description: Scores a sample of this size, chosen by a hash of the prompt, so a larger sample contains every smaller one.
                      type: integer
                      minimum: 1
                      maximum: 1000000000000
                    maxNewTokens:
                      description: 'Where generation is cut off. Omitted: 8 tokens past the longest expected answer, and at least 256 for all metrics but `exactMatch`, `classification` and `memorization`.'
                      type: integer
                      minimum: 1
                      maximum: 100000000
                    ignore:
                      description: For `exactMatch`, `classification` and `contains`. Outer white space and Unicode form never count. Articles are the English ones. Punctuation includes `_` and `-`, but a number keeps its sign and the marks between its digits.
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      items:
                        type: string
                        enum:
                        - case
                        - spacing
                        - punctuation
                        - articles
                      pattern: ^(case|spacing|punctuation|articles)$
                      minimum: 1
                      maximum: 0
                      not:
                        enum:
                        - true
                        - false
                    text:
                      description: "What `contains` looks for. Omitted: each row's expected answer."
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                      minLength: 1
                    pattern:
                      description: What `regex` searches each answer for.
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    tolerance:
                      description: 'How far a `numeric` answer may be from the expected one. Default: `0`.'
                      type: number
                      minimum: 0
                    schemaFile:
                      description: The JSON Schema for `jsonSchema`.
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    scorer:
                      description: 'For `python`: a file that defines `score(output, expected, row)`, or `FILE:FUNCTION`.'
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    judge:
                      description: 'For `judge`: who grades, and by what.'
                      type: object
                      required:
                      - url
                      - model
                      - prompt
                      properties:
                        url:
                          description: The API's base, as in `https://HOST/v1`. It is sent the rows, and is never attested.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        model:
                          description: The model that grades. Attested.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          minLength: 1
                        prompt:
                          description: What makes an answer good.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          minLength: 1
                        scale:
                          description: 'It grades from 0 to this; scores are divided by it. Default: `1`.'
                          type: integer
                          minimum: 1
                          maximum: 100
                        apiKeyEnv:
                          description: 'The environment variable that holds the key. Omitted: no key is sent.'
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        retries:
                          description: 'How often to try again after a broken connection, or a 408, 429, 500, 502 to 504 or 529. Default: `4`.'
                          type: integer
                          minimum: 0
                          maximum: 10
                    choices:
                      description: 'For `multipleChoice`: the answers on offer in every row.'
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                    choicesColumn:
                      description: "For `multipleChoice`: a kept column with each row's own list of answers."
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    words:
                      description: 'For `memorization`: how many words in a row count as recited. Default: `12`.'
                      type: integer
                      minimum: 1
                      maximum: 1000000
                    task:
                      description: 'For `lmEval`: a task of lm-evaluation-harness, by name or YAML file.'
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    measure:
                      description: 'For `lmEval`: a metric of the task, or `METRIC,FILTER`. Omitted: its first.'
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                      minLength: 1
                    rival:
                      description: Another model that answers the same rows, to compare.
                      type: object
                      properties:
                        model:
                          description: A Model, or with `url` the name that the endpoint goes by.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          minLength: 1
                        adapter:
                          description: An Adapter, on its base.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                        url:
                          description: An OpenAI-compatible API, up to `/v1`.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        apiKeyEnv:
                          description: The environment variable with its key.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        system:
                          description: Its own system prompt, in place of the rows'.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          minLength: 1
                        examples:
                          description: 'How many training rows it is shown as earlier turns. Each answer gets one before any gets a second, so four show each of four labels. Default: `0`.'
                          type: integer
                          minimum: 0
                          maximum: 1000
                        optimize:
                          description: Search for its best system prompt, on training rows. Needs the extra `optimize`.
                          type: object
                          properties:
                            budget:
                              description: "The most requests that the search makes, including the reflector's but not a judge's. Prompts are ranked on a sixth as many rows, up to 100. Default: `300`."
                              type: integer
                              minimum: 30
                              maximum: 1000000
                            reflector:
                              description: 'Who reads the mistakes and writes new prompts. Omitted: the rival itself.'
                              type: object
                              properties:
                                model:
                                  description: A Model, or with `url` the name that the endpoint goes by.
                                  x-kubernetes-preserve-unknown-fields: true
                                  minProperties: 1
                                  maxProperties: 0
                                  minItems: 1
                                  maxItems: 0
                                  minLength: 1
                                adapter:
                                  description: An Adapter, on its base.
                                  x-kubernetes-preserve-unknown-fields: true
                                  minProperties: 1
                                  maxProperties: 0
                                  minItems: 1
                                  maxItems: 0
                                  pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                                url:
                                  description: An OpenAI-compatible API, up to `/v1`.
                                  x-kubernetes-preserve-unknown-fields: true
                                  minProperties: 1
                                  maxProperties: 0
                                  minItems: 1
                                  maxItems: 0
                                apiKeyEnv:
                                  description: The environment variable with its key.
                                  x-kubernetes-preserve-unknown-fields: true
                                  minProperties: 1
                                  maxProperties: 0
                                  minItems: 1
                                  maxItems: 0
                        prices:
                          description: 'With `url`: gives its cost for a thousand requests, with no discount for cached prompts.'
                          type: object
                          required:
                          - input
                          - output
                          properties:
                            input:
                              description: For a million tokens of prompts.
                              type: number
                              minimum: 0
                            output:
                              description: For a million tokens of answers, reasoning included.
                              type: number
                              minimum: 0
                    min:
                      description: The lowest score that passes.
                      type: number
                    max:
                      description: The highest score that passes.
                      type: number
                    minGainOverBase:
                      description: How much better the score must be than the base's, and than that of always giving the commonest training answer. The gain must also be distinguishable from zero.
                      type: number
                      minimum: 0
                    maxDropFromBase:
                      description: How much worse than the base the score may be.
                      type: number
                      minimum: 0
                    maxDropFromRelease:
                      description: How much worse the score may be than that of what the adapter's Release last published.
                      type: number
                      minimum: 0
                    minGainOverRival:
                      description: How much better the score must be than the rival's. The gain must also be distinguishable from zero.
                      type: number
                      minimum: 0
                    maxDropFromRival:
                      description: How much worse than the rival the score may be.
                      type: number
                      minimum: 0
                    against:
                      description: 'With `maxDropFromRelease`: compare with the version that this channel holds instead.'
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                      pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                    sliceBy:
                      description: A kept column. Each of its values gets a score, which is attested under that value.
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    worstSlice:
                      description: The worst score that any slice, class, field or other figure of the metric may have.
                      type: number
                    confidence:
                      description: Thresholds apply to the unfavourable end of this interval, as in `0.95`.
                      type: number
                      minimum: 0.5
                      maximum: 0.9999
                    severity:
                      description: 'With `warn`, a failure is reported and attested, and blocks nothing. Default: `block`.'
                      type: string
                      enum:
                      - block
                      - warn
                    lowerIsBetter:
                      description: 'For `contains`, `regex`, `python`, `judge` and `lmEval`: which way is better. Default: `false`.'
                      type: boolean
