apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: adapters.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Adapter
    singular: adapter
    plural: adapters
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A LoRA adapter for a model, and how it is made.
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
            - model
            properties:
              lifecycle:
                description: Guards against accidents.
                type: object
                properties:
                  preventDestroy:
                    description: 'Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it still holds once the manifest is deleted. Default: `false`.'
                    type: boolean
              model:
                description: The base model.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              environment:
                description: 'The packages to train and score with. Default: `default`.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              gates:
                description: Gates that must pass before a release.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
                  pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              trial:
                description: '`true`, or a race to enter. A gate that a trial fails affects no exit code, and no Release may name it. Default: `false`.'
                x-kubernetes-preserve-unknown-fields: true
                required:
                - race
                anyOf:
                - maxProperties: 1
                properties:
                  race:
                    description: Trials that give the same name train in rounds. After a quarter of the steps, and again after half, only the best third by validation loss goes on.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                minItems: 1
                maxItems: 0
                minLength: 1
                maxLength: 0
                minimum: 1
                maximum: 0
              output:
                description: What every answer must be. Gates, `try` and the routes decode under it.
                type: object
                properties:
                  schemaFile:
                    description: A JSON Schema that every answer fits. It is published.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  choices:
                    description: Every answer is one of these. They are published.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    maxItems: 1000
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
              train:
                description: Make it by training.
                type: object
                required:
                - dataset
                properties:
                  method:
                    description: '`sft` learns answers, `pretrain` raw text, `dpo` and `orpo` preference pairs, `kto` answers labelled good or bad, and `grpo` from rewards for its own answers. Default: `sft`.'
                    type: string
                    enum:
                    - sft
                    - pretrain
                    - dpo
                    - kto
                    - orpo
                    - grpo
                  dataset:
                    description: Trains on its rows outside the holdout. A list is a mixture.
                    x-kubernetes-preserve-unknown-fields: true
                    required:
                    - name
                    anyOf:
                    - maxProperties: 1
                    - maxProperties: 2
                      required:
                      - weight
                    properties:
                      name:
                        description: The dataset.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                        pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                      weight:
                        description: 'Passes over its rows in each epoch. Default: `1`.'
                        type: number
                        maximum: 1000
                        minimum: 0
                        exclusiveMinimum: true
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      anyOf:
                      - maxProperties: 1
                      - maxProperties: 2
                        required:
                        - weight
                      properties:
                        name:
                          description: The dataset.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                        weight:
                          description: 'Passes over its rows in each epoch. Default: `1`.'
                          type: number
                          maximum: 1000
                          minimum: 0
                          exclusiveMinimum: true
                      minItems: 1
                      maxItems: 0
                  from:
                    description: An adapter to continue from. It gives the shape, and is the reference.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                  command:
                    description: Your own trainer and its arguments, in place of soupctl's and its settings. It reads `{base}` and `{data}`, and writes a peft or an mlx-lm adapter into `{out}`. Attested.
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
                  lora:
                    description: The shape of the adapter.
                    type: object
                    properties:
                      rank:
                        description: 'The rank of each update. Default: `16`.'
                        type: integer
                        minimum: 1
                        maximum: 4096
                      alpha:
                        description: 'Updates are scaled by `alpha / rank`. Default: `32`.'
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      dropout:
                        description: 'Dropout on the input of each update. Default: `0`.'
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                      targetModules:
                        description: 'Names of the layers to adapt, one regular expression for their whole names, or `all-linear` for every linear layer of the language model but the output. Default: `[all-linear]`.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      targetParameters:
                        description: Parameters to adapt as well, such as `experts.down_proj` in a mixture of experts.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      useRslora:
                        description: 'Scale by `alpha / sqrt(rank)` instead (rsLoRA). Default: `false`.'
                        type: boolean
                      useDora:
                        description: 'Also learn a magnitude for each output (DoRA). Default: `false`.'
                        type: boolean
                      modulesToSave:
                        description: Modules to train and save whole, such as `embed_tokens`. Tied weights stay tied.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                  epochs:
                    description: 'Passes over the training rows. Default: `1`.'
                    type: number
                    maximum: 1000000.0
                    minimum: 0
                    exclusiveMinimum: true
                  maxSteps:
                    description: Optimizer steps, in place of `epochs`.
                    type: integer
                    minimum: 1
                    maximum: 1000000000
                  earlyStopping:
                    description: Set some training rows aside, stop when their loss stops falling, and keep the best step. `true` takes the defaults.
                    x-kubernetes-preserve-unknown-fields: true
                    anyOf:
                    - maxProperties: 0
                    - maxProperties: 1
                      required:
                      - patience
                    - maxProperties: 1
                      required:
                      - share
                    - maxProperties: 2
                      required:
                      - patience
                      - share
                    properties:
                      patience:
                        description: 'Stop after this many looks in a row at which the loss is no lower. Default: `3`.'
                        type: integer
                        minimum: 1
                        maximum: 1000
                      share:
                        description: 'The share of the training rows to set aside. Default: `0.1`.'
                        type: number
                        maximum: 0.5
                        minimum: 0
                        exclusiveMinimum: true
                    minItems: 1
                    maxItems: 0
                    minLength: 1
                    maxLength: 0
                    minimum: 1
                    maximum: 0
                  batchSize:
                    description: 'Rows per optimizer step, however they are split to fit. Default: `16`.'
                    type: integer
                    minimum: 1
                    maximum: 1000000
                  learningRate:
                    description: 'The peak rate of AdamW. Default: `0.0002`.'
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  scheduler:
                    description: 'How the rate falls after the warm-up. Default: `linear`.'
                    type: string
                    enum:
                    - linear
                    - cosine
                    - constant
                  warmup:
                    description: 'The share of steps over which the rate rises. Default: `0.03`.'
                    type: number
                    minimum: 0
                    maximum: 1
                    exclusiveMaximum: true
                  warmupSteps:
                    description: The same in steps, in place of `warmup`.
                    type: integer
                    minimum: 0
                    maximum: 1000000000
                  optimizer:
                    description: "`adamw8bit` keeps AdamW's moments in 8 bits, through bitsandbytes. Default: `adamw`."
                    type: string
                    enum:
                    - adamw
                    - adamw8bit
                  adamBeta1:
                    description: "The decay of AdamW's first moment. Default: `0.9`."
                    type: number
                    minimum: 0
                    maximum: 1
                    exclusiveMaximum: true
                  adamBeta2:
                    description: "The decay of AdamW's second moment. Default: `0.999`."
                    type: number
                    minimum: 0
                    maximum: 1
                    exclusiveMaximum: true
                  adamEpsilon:
                    description: "Added to AdamW's denominator. Default: `1e-08`."
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  weightDecay:
                    description: "AdamW's weight decay. Default: `0`."
                    type: number
                    minimum: 0
                  maxGradNorm:
                    description: 'Gradients are clipped to this norm; 0 is off. Default: `1`.'
                    type: number
                    minimum: 0
                  maxLength:
                    description: 'The most tokens in a row. Longer raw text is read in pieces. Default: `1024`.'
                    type: integer
                    minimum: 2
                    maximum: 100000000
                  overflow:
                    description: 'What to do with rows over `maxLength`. The lockfile and the BOM count dropped rows. Default: `refuse`.'
                    type: string
                    enum:
                    - refuse
                    - drop
                  tools:
                    description: "How much of the rows' one catalogue of tools a prompt carries. The rest is learnt. Default: `full`."
                    type: string
                    enum:
                    - full
                    - names
                    - none
                  precision:
                    description: "The base's number format; `auto` suits the device. `fp16` scales the loss, and is for GPUs without bf16. Default: `auto`."
                    type: string
                    enum:
                    - auto
                    - fp32
                    - bf16
                    - fp16
                  quantization:
                    description: Hold the base's linear layers as NF4 or int8 while training, through bitsandbytes.
                    type: string
                    enum:
                    - 4bit
                    - 8bit
                  seed:
                    description: 'Seeds initial weights, row order, dropout and sampling. Default: `0`.'
                    type: integer
                    minimum: 0
                    maximum: 4294967296
                    exclusiveMaximum: true
                  beta:
                    description: 'For `dpo`, `kto` and `grpo`, how firmly the model is held to its reference; `grpo` takes 0 for not at all. For `orpo`, the weight of the odds ratio. Default: `0.1`.'
                    type: number
                    minimum: 0
                  lossType:
                    description: "For `dpo`: the loss, by trl's name for it. Default: `sigmoid`."
                    type: string
                    enum:
                    - sigmoid
                    - sigmoid_norm
                    - hinge
                    - ipo
                    - robust
                    - exo_pair
                    - nca_pair
                    - bco_pair
                    - sppo_hard
                    - apo_zero
                    - apo_down
                    - discopop
                  labelSmoothing:
                    description: 'For the losses `robust` and `exo_pair`: the share of pairs assumed to be mislabelled. Default: `0.1`.'
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 0.5
                    exclusiveMaximum: true
                  desirableWeight:
                    description: 'For `kto`: the weight of good answers. Default: `1`.'
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  undesirableWeight:
                    description: 'For `kto`: the weight of bad answers. Default: `1`.'
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  rewards:
                    description: 'For `grpo`: what makes an answer good. Their weighted sum is the reward.'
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
                  audit:
                    description: 'For `grpo`: rewards that are scored and never trained on. If their sum falls while the trained reward rises, the run stops as hacked.'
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
                  generations:
                    description: 'For `grpo`: answers sampled for each row. Default: `8`.'
                    type: integer
                    minimum: 2
                    maximum: 4096
                  temperature:
                    description: 'For `grpo`: the sampling temperature. Default: `1`.'
                    type: number
                    minimum: 0.01
                    maximum: 100
                  maxNewTokens:
                    description: 'For `grpo`: the most tokens in an answer. Default: `256`.'
                    type: integer
                    minimum: 1
                    maximum: 100000000
              merge:
                description: Make it from other adapters.
                type: object
                required:
                - sources
                properties:
                  strategy:
                    description: '`linear` is the exact weighted sum. The others approximate, and record by how much. Default: `linear`.'
                    type: string
                    enum:
                    - linear
                    - ties
                    - dare
                    - svd
                  sources:
                    description: What is merged.
                    type: array
                    minItems: 1
                    items:
                      type: object
                      required:
                      - adapter
                      properties:
                        adapter:
                          description: An adapter for the same base model.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                        weight:
                          description: 'Multiplies its updates. It may be negative. Default: `1`.'
                          type: number
                  rank:
                    description: The rank of the result. `svd` needs it; for `ties` and `dare` it is otherwise the sum of the sources' ranks.
                    type: integer
                    minimum: 1
                    maximum: 4096
                  density:
                    description: 'The share of entries that `ties` and `dare` keep. Default: `0.5`.'
                    type: number
                    maximum: 1
                    minimum: 0
                    exclusiveMinimum: true
                  seed:
                    description: 'Seeds which entries `dare` drops. Default: `0`.'
                    type: integer
                    minimum: 0
                    maximum: 4294967296
                    exclusiveMaximum: true
              import:
                description: Adopt a peft adapter that exists.
                type: object
                required:
                - source
                properties:
                  source:
                    description: A peft adapter's folder, `hf://OWNER/NAME`, or any address that `verify` takes.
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
                  verify:
                    description: Who must have signed it. Its attested lineage and licences then count as known.
                    type: object
                    properties:
                      publicKey:
                        description: The PEM file of the publisher's public key.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      keyless:
                        description: The publisher's identity, as Sigstore certifies it.
                        type: object
                        required:
                        - identity
                        - issuer
                        properties:
                          identity:
                            description: "The subject of the signing certificate: an email address, or a CI workflow's URL."
                            x-kubernetes-preserve-unknown-fields: true
                            minProperties: 1
                            maxProperties: 0
                            minItems: 1
                            maxItems: 0
                          issuer:
                            description: The OpenID Connect issuer that vouches for the identity.
                            x-kubernetes-preserve-unknown-fields: true
                            minProperties: 1
                            maxProperties: 0
                            minItems: 1
                            maxItems: 0
                          trustConfig:
                            description: 'The ClientTrustConfig JSON file of a private Sigstore. Omitted: the public one.'
                            x-kubernetes-preserve-unknown-fields: true
                            minProperties: 1
                            maxProperties: 0
                            minItems: 1
                            maxItems: 0
                      policy:
                        description: A policy file with `signers`, as `verify` takes it.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                  license:
                    description: Its licence, for an adapter that attests none.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  datasets:
                    description: What its makers say it was trained on.
                    type: array
                    items:
                      type: object
                      required:
                      - name
                      properties:
                        name:
                          description: What its makers call it. If that is the name or the source of a Dataset here, gates leave out that Dataset's training rows.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        license:
                          description: 'Omitted: unknown.'
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
              execution:
                description: How to run it. Never part of the identity.
                type: object
                properties:
                  processes:
                    description: 'Processes on one machine that share each batch, with a GPU each if there are GPUs. Default: `1`.'
                    type: integer
                    minimum: 1
                    maximum: 1024
                  checkpointSteps:
                    description: 'Steps between checkpoints. Default: `50`.'
                    type: integer
                    minimum: 1
                  packTokens:
                    description: 'Tokens in one pass of the model, beyond the prefix that its rows share. It is lowered if memory is short. Omitted: 512 on a CPU, 2,048 on a GPU.'
                    type: integer
                    minimum: 1
                  activationCheckpointing:
                    description: 'Compute activations again rather than keep them. Omitted: only if nothing else fits.'
                    type: boolean
                  offload:
                    description: "Keep the base's layers in the host's memory or on disk, and bring them to the device one at a time. The adapter's gates do so too. Default: `none`."
                    type: string
                    enum:
                    - none
                    - cpu
                    - disk
                  shard:
                    description: 'Each of the `processes` holds a part of the base (FSDP2). Default: `false`.'
                    type: boolean
                  memoryGb:
                    description: 'The memory to fit into, in units of 10^9 bytes: of each GPU, or on a CPU of all `processes` together. Omitted: what the device has free.'
                    type: number
                    maximum: 1000000
                    minimum: 0
                    exclusiveMinimum: true
                  validationRows:
                    description: 'The most held-out rows on which validation loss is measured; 0 is off. Default: `256`.'
                    type: integer
                    minimum: 0
                  validationSteps:
                    description: 'Steps between validations. Omitted: one epoch. The last step always has one.'
                    type: integer
                    minimum: 1
                  pricePerHour:
                    description: What the machine costs, in any currency. It turns time into cost.
                    type: number
                    minimum: 0
                    maximum: 1000000000000
