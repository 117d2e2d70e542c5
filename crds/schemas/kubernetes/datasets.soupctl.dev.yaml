apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Dataset
    singular: dataset
    plural: datasets
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Rows to train on or to score, identified by their content whatever the file format.
        type: object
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
            properties:
              lifecycle:
                description: Guards against accidents.
                type: object
                properties:
                  preventDestroy:
                    description: 'Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it still holds once the manifest is deleted. Default: `false`.'
                    type: boolean
              source:
                description: A file, a glob, `hf://datasets/OWNER/NAME/FILE`, `https://HOST/PATH`, a key in `s3://`, `gs://` or `az://`, or a list of them. A file that is named twice is read once.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              generate:
                description: "In place of `source`: a teacher's answers."
                type: object
                required:
                - prompts
                - teacher
                properties:
                  prompts:
                    description: Each row is asked once, without any last answer of its own.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                  teacher:
                    description: Who answers, greedily.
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
                      license:
                        description: The terms on which the endpoint's answers may be used.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                        minLength: 1
                  system:
                    description: A system prompt that only the teacher sees.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    minLength: 1
                  maxNewTokens:
                    description: 'An answer that is cut off here is dropped. Default: `256`.'
                    type: integer
                    minimum: 1
                    maximum: 131072
                  accept:
                    description: As `train.rewards`. An answer that scores 0 or less is dropped.
                    x-kubernetes-preserve-unknown-fields: true
                    anyOf:
                    - maxProperties: 0
                    - maxProperties: 1
                      required:
                      - builtin
                    - maxProperties: 1
                      required:
                      - pattern
                    - maxProperties: 1
                      required:
                      - function
                    - maxProperties: 1
                      required:
                      - columns
                    - maxProperties: 1
                      required:
                      - weight
                    - maxProperties: 2
                      required:
                      - builtin
                      - pattern
                    - maxProperties: 2
                      required:
                      - builtin
                      - function
                    - maxProperties: 2
                      required:
                      - builtin
                      - columns
                    - maxProperties: 2
                      required:
                      - builtin
                      - weight
                    - maxProperties: 2
                      required:
                      - pattern
                      - function
                    - maxProperties: 2
                      required:
                      - pattern
                      - columns
                    - maxProperties: 2
                      required:
                      - pattern
                      - weight
                    - maxProperties: 2
                      required:
                      - function
                      - columns
                    - maxProperties: 2
                      required:
                      - function
                      - weight
                    - maxProperties: 2
                      required:
                      - columns
                      - weight
                    - maxProperties: 3
                      required:
                      - builtin
                      - pattern
                      - function
                    - maxProperties: 3
                      required:
                      - builtin
                      - pattern
                      - columns
                    - maxProperties: 3
                      required:
                      - builtin
                      - pattern
                      - weight
                    - maxProperties: 3
                      required:
                      - builtin
                      - function
                      - columns
                    - maxProperties: 3
                      required:
                      - builtin
                      - function
                      - weight
                    - maxProperties: 3
                      required:
                      - builtin
                      - columns
                      - weight
                    - maxProperties: 3
                      required:
                      - pattern
                      - function
                      - columns
                    - maxProperties: 3
                      required:
                      - pattern
                      - function
                      - weight
                    - maxProperties: 3
                      required:
                      - pattern
                      - columns
                      - weight
                    - maxProperties: 3
                      required:
                      - function
                      - columns
                      - weight
                    - maxProperties: 4
                      required:
                      - builtin
                      - pattern
                      - function
                      - columns
                    - maxProperties: 4
                      required:
                      - builtin
                      - pattern
                      - function
                      - weight
                    - maxProperties: 4
                      required:
                      - builtin
                      - pattern
                      - columns
                      - weight
                    - maxProperties: 4
                      required:
                      - builtin
                      - function
                      - columns
                      - weight
                    - maxProperties: 4
                      required:
                      - pattern
                      - function
                      - columns
                      - weight
                    - maxProperties: 5
                      required:
                      - builtin
                      - pattern
                      - function
                      - columns
                      - weight
                    properties:
                      builtin:
                        description: 1 if the answer equals the row's own (`exactMatch`), holds it (`contains`), has the same last number (`numeric`), is a JSON object or array (`jsonValid`) or matches `pattern` (`regex`); else 0.
                        type: string
                        enum:
                        - exactMatch
                        - contains
                        - numeric
                        - jsonValid
                        - regex
                      pattern:
                        description: What `regex` searches for.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                        minLength: 1
                      function:
                        description: "`FILE.py:NAME`, called as `NAME(output, expected, row)`. The file's digest is part of the identity."
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      columns:
                        description: The kept columns that `function` reads. Their values are part of the identity.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      weight:
                        description: 'Its factor in the sum of the rewards. Default: `1`.'
                        type: number
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      anyOf:
                      - maxProperties: 0
                      - maxProperties: 1
                        required:
                        - builtin
                      - maxProperties: 1
                        required:
                        - pattern
                      - maxProperties: 1
                        required:
                        - function
                      - maxProperties: 1
                        required:
                        - columns
                      - maxProperties: 1
                        required:
                        - weight
                      - maxProperties: 2
                        required:
                        - builtin
                        - pattern
                      - maxProperties: 2
                        required:
                        - builtin
                        - function
                      - maxProperties: 2
                        required:
                        - builtin
                        - columns
                      - maxProperties: 2
                        required:
                        - builtin
                        - weight
                      - maxProperties: 2
                        required:
                        - pattern
                        - function
                      - maxProperties: 2
                        required:
                        - pattern
                        - columns
                      - maxProperties: 2
                        required:
                        - pattern
                        - weight
                      - maxProperties: 2
                        required:
                        - function
                        - columns
                      - maxProperties: 2
                        required:
                        - function
                        - weight
                      - maxProperties: 2
                        required:
                        - columns
                        - weight
                      - maxProperties: 3
                        required:
                        - builtin
                        - pattern
                        - function
                      - maxProperties: 3
                        required:
                        - builtin
                        - pattern
                        - columns
                      - maxProperties: 3
                        required:
                        - builtin
                        - pattern
                        - weight
                      - maxProperties: 3
                        required:
                        - builtin
                        - function
                        - columns
                      - maxProperties: 3
                        required:
                        - builtin
                        - function
                        - weight
                      - maxProperties: 3
                        required:
                        - builtin
                        - columns
                        - weight
                      - maxProperties: 3
                        required:
                        - pattern
                        - function
                        - columns
                      - maxProperties: 3
                        required:
                        - pattern
                        - function
                        - weight
                      - maxProperties: 3
                        required:
                        - pattern
                        - columns
                        - weight
                      - maxProperties: 3
                        required:
                        - function
                        - columns
                        - weight
                      - maxProperties: 4
                        required:
                        - builtin
                        - pattern
                        - function
                        - columns
                      - maxProperties: 4
                        required:
                        - builtin
                        - pattern
                        - function
                        - weight
                      - maxProperties: 4
                        required:
                        - builtin
                        - pattern
                        - columns
                        - weight
                      - maxProperties: 4
                        required:
                        - builtin
                        - function
                        - columns
                        - weight
                      - maxProperties: 4
                        required:
                        - pattern
                        - function
                        - columns
                        - weight
                      - maxProperties: 5
                        required:
                        - builtin
                        - pattern
                        - function
                        - columns
                        - weight
                      properties:
                        builtin:
                          description: 1 if the answer equals the row's own (`exactMatch`), holds it (`contains`), has the same last number (`numeric`), is a JSON object or array (`jsonValid`) or matches `pattern` (`regex`); else 0.
                          type: string
                          enum:
                          - exactMatch
                          - contains
                          - numeric
                          - jsonValid
                          - regex
                        pattern:
                          description: What `regex` searches for.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          minLength: 1
                        function:
                          description: "`FILE.py:NAME`, called as `NAME(output, expected, row)`. The file's digest is part of the identity."
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        columns:
                          description: The kept columns that `function` reads. Their values are part of the identity.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                            minProperties: 1
                            maxProperties: 0
                            minItems: 1
                            maxItems: 0
                        weight:
                          description: 'Its factor in the sum of the rewards. Default: `1`.'
                          type: number
                      minItems: 1
                      maxItems: 0
              prepare:
                description: A command that makes the rows, from `source` if there is one. It runs once.
                type: object
                required:
                - command
                properties:
                  command:
                    description: A program and its arguments. It finds the files of `source` in `{in}`, and writes files of rows into `{out}`. Attested.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                  files:
                    description: The files, folders or globs that `command` finds in its folder. Their bytes count.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                  env:
                    description: The variables that `command` gets beyond the usual ones. Their names count.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
              revision:
                description: A Hub branch, tag or commit; `main` if omitted. Resolved once, and then pinned.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
              subset:
                description: 'For a bare Hub dataset: one of the `configs` in its card. Omitted: the default one.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
              split:
                description: 'For a bare Hub dataset: one of its splits. Omitted beside `subset`: `train`.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
              format:
                description: Only where the file's extension does not say. `json` covers JSON Lines, `csv` covers TSV.
                type: string
                enum:
                - json
                - csv
                - xlsx
                - parquet
                - text
              encoding:
                description: For text with no byte-order mark that is neither UTF-8 nor Windows-1252.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              sheet:
                description: Only where a workbook has several sheets of rows.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              columns:
                description: Only where the layout is not recognised.
                type: object
                properties:
                  prompt:
                    description: The user's turn, or a list of turns.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  input:
                    description: Text that follows the prompt after a blank line.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  completion:
                    description: The answer. An object stands for its compact JSON.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  reasoning:
                    description: The thinking that precedes the answer. Named alone, the rest are recognised.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  messages:
                    description: A whole conversation, in place of `prompt`.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  system:
                    description: Each row's own system prompt.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  history:
                    description: Earlier turns, as pairs of a prompt and an answer.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  tools:
                    description: The schemas of the tools on offer.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  chosen:
                    description: The better answer of a pair.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  rejected:
                    description: The worse answer of a pair.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  label:
                    description: 'Whether the answer is desirable: true or false.'
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  text:
                    description: Raw text, with no turns.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  images:
                    description: "The prompt's images: a path, bytes, or a list of those."
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  audio:
                    description: Its audio, in the same way. Neither needs the rest named.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
              promptTemplate:
                description: The user's turn from several columns, each written as `{NAME}`. Of a list, a row takes the first whose columns it has filled in, or else the last. Write `{{` and `}}` for braces. A list in a cell is written as JSON.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              where:
                description: Keeps the rows whose every column here has a value, one of a list of values, or one that meets `min`, `max` and `not`. Case counts, but `TRUE` equals `true` and `4.0` equals `4`. Bounds are numbers or `yyyy-mm-dd` dates, are inclusive, and leave out empty cells.
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
              take:
                description: A stable sample of this many rows, or of a share such as `20%`, after `where`. It keeps the lowest hashes in their own order, so a larger sample contains every smaller one.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              replace:
                description: 'For a column, what to read in place of each of these values, as in `{queue: {Billing: billing}}`. It matches whole cells, and comes before `where`.'
                type: object
                additionalProperties:
                  type: object
                  minProperties: 1
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
              drop:
                description: Rows with such an answer are left out and counted. On labelled answers, `disliked` keeps the good ones as plain conversations.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  type: string
                  enum:
                  - cutOff
                  - blank
                  - disliked
                  - conflicting
                  - garbled
                pattern: ^(cutOff|blank|disliked|conflicting|garbled)$
                minimum: 1
                maximum: 0
                not:
                  enum:
                  - true
                  - false
              redact:
                description: What to replace with placeholders such as `[EMAIL]`.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  type: string
                  enum:
                  - email
                  - phone
                  - cardNumber
                  - apiKey
                pattern: ^(email|phone|cardNumber|apiKey)$
                minimum: 1
                maximum: 0
                not:
                  enum:
                  - true
                  - false
              keep:
                description: Further columns to keep, for slices, rewards and scorers.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              ignore:
                description: Columns and keys of turns that are left out on purpose, and so draw no notice.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              system:
                description: A system prompt for every row that has none of its own.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
              holdout:
                description: 'The rows kept back for gates. A bare share goes by a hash of the first user turn. Default: `0`.'
                x-kubernetes-preserve-unknown-fields: true
                anyOf:
                - maxProperties: 0
                - maxProperties: 1
                  required:
                  - share
                - maxProperties: 1
                  required:
                  - groupBy
                - maxProperties: 1
                  required:
                  - stratifyBy
                - maxProperties: 1
                  required:
                  - where
                - maxProperties: 2
                  required:
                  - share
                  - groupBy
                - maxProperties: 2
                  required:
                  - share
                  - stratifyBy
                - maxProperties: 2
                  required:
                  - share
                  - where
                - maxProperties: 2
                  required:
                  - groupBy
                  - stratifyBy
                - maxProperties: 2
                  required:
                  - groupBy
                  - where
                - maxProperties: 2
                  required:
                  - stratifyBy
                  - where
                - maxProperties: 3
                  required:
                  - share
                  - groupBy
                  - stratifyBy
                - maxProperties: 3
                  required:
                  - share
                  - groupBy
                  - where
                - maxProperties: 3
                  required:
                  - share
                  - stratifyBy
                  - where
                - maxProperties: 3
                  required:
                  - groupBy
                  - stratifyBy
                  - where
                - maxProperties: 4
                  required:
                  - share
                  - groupBy
                  - stratifyBy
                  - where
                properties:
                  share:
                    description: The share of rows to hold out. Unlike a bare number, it keeps near copies together, and moves rows where it would otherwise land far from the share.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 1
                    exclusiveMaximum: true
                  groupBy:
                    description: A column, such as a customer's id. Rows with the same value are on the same side. A row with no value stands alone.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    minLength: 1
                  stratifyBy:
                    description: A column, such as the label. Each of its values is held out in about that share, and at least once unless it has a single row or group.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    minLength: 1
                  where:
                    description: 'In place of `share`: holds out the rows that meet these conditions, as in `where`.'
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                minItems: 1
                maxItems: 0
                minLength: 1
                maxLength: 0
                minimum: 0
                maximum: 1
                exclusiveMaximum: true
                not:
                  enum:
                  - true
                  - false
              pinned:
                description: 'Whether other records at the same source are drift, and not a change. Omitted: true if a source is remote or outside the workspace.'
                type: boolean
              checks:
                description: A failure blocks the plan.
                type: object
                properties:
                  minRows:
                    description: The fewest rows.
                    type: integer
                    minimum: 1
                  minCharacters:
                    description: The shortest row, over all its turns.
                    type: integer
                    minimum: 1
                  maxCharacters:
                    description: The longest row, over all its turns.
                    type: integer
                    minimum: 1
                  maxEmptyAnswers:
                    description: 'How many rows may have a blank answer that calls no tool, apart from rejected and undesirable ones. Omitted: nothing trains on one.'
                    type: integer
                    minimum: 0
                  maxDuplicates:
                    description: How many rows may repeat an earlier one exactly, kept columns aside.
                    type: integer
                    minimum: 0
                  maxRefusals:
                    description: How many rows may have an answer that opens with a refusal, apart from rejected and undesirable ones.
                    type: integer
                    minimum: 0
                  forbid:
                    description: 'Personal data and secrets that no row may hold. Omitted: nothing trains on `apiKey` or `cardNumber`, nor on `email` or `phone` in production logs. Only `[]` allows `apiKey`.'
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    items:
                      type: string
                      enum:
                      - email
                      - phone
                      - cardNumber
                      - apiKey
                    pattern: ^(email|phone|cardNumber|apiKey)$
                    minimum: 1
                    maximum: 0
                    not:
                      enum:
                      - true
                      - false
              license:
                description: The licence of the data. A Hub dataset's is read from its card if omitted.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
