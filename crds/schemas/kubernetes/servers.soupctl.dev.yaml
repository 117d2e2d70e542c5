apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servers.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Server
    singular: server
    plural: servers
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Model servers that answer with what a channel holds, and are probed for proof of it.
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
            - channel
            - type
            - urls
            - dir
            properties:
              lifecycle:
                description: Guards against accidents.
                type: object
                properties:
                  preventDestroy:
                    description: 'Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it still holds once the manifest is deleted. Default: `false`.'
                    type: boolean
              channel:
                description: It serves the versions that this holds.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              releases:
                description: "Which of the channel's, by name or by labels. Omitted: all."
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
                  pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                minLength: 1
              type:
                description: '`llamacpp` takes releases in the format `gguf`, and the others take `peft`.'
                type: string
                enum:
                - llamacpp
                - vllm
                - sglang
              urls:
                description: Each replica's own address, not that of a load balancer.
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
              dir:
                description: A folder that soupctl writes and the servers read.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              mountPath:
                description: The servers' name for `dir`, if that differs.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                pattern: ^/
              apiKeyEnv:
                description: The environment variable that holds the servers' API key.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              base:
                description: "For `llamacpp`: a GGUF file of your own, as the servers name it. Omitted: soupctl writes each version's base into `dir`."
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              quantization:
                description: 'Of the bases that soupctl writes. Omitted: `q8_0`.'
                x-kubernetes-preserve-unknown-fields: true
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                minItems: 1
                maxItems: 0
                pattern: ^(f32|f16|q8_0|q6_k|q5_k_m|q4_k_m|q4_0|q3_k_m|q2_k)$
              gates:
                description: Those of a new version's gates that the server's own answers must pass before it is used.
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
              canary:
                description: A second version, for a share of the requests.
                type: object
                required:
                - channel
                - percent
                properties:
                  channel:
                    description: Its version is loaded too, where that is another.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                  percent:
                    description: The share of requests that `routes` sends to it.
                    type: integer
                    minimum: 0
                    maximum: 100
                  monitor:
                    description: Takes the share to zero on `worse`.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              routes:
                description: Weights for your gateway, which splits the traffic.
                type: object
                required:
                - type
                - path
                properties:
                  type:
                    description: The gateway that reads them.
                    type: string
                    enum:
                    - litellm
                    - inferenceModelRewrite
                  path:
                    description: A YAML file in the workspace, which is committed with the lockfile.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  pool:
                    description: "For `inferenceModelRewrite`: the InferencePool. Omitted: the Server's name."
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              suspend:
                description: 'Hands off: nothing is loaded, unloaded or probed. Default: `false`.'
                type: boolean
