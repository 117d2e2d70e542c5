apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: channels.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Channel
    singular: channel
    plural: channels
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A signed pointer to one version of each of its releases, such as `staging` or `prod`.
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
              follow:
                description: Releases, by name or by labels. It holds each at the version in its manifest.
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
              versions:
                description: For each release, any version that was published. This overrides `follow` by labels.
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              after:
                description: Let in only what another channel has held. A return to a version never waits.
                type: object
                required:
                - channel
                properties:
                  channel:
                    description: It must have held a version first.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                  hours:
                    description: How long the version must have stayed there without a break.
                    type: number
                    maximum: 8784
                    minimum: 0
                    exclusiveMinimum: true
                  monitor:
                    description: Its `compare` must find the version no worse.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              require:
                description: What a version needs to come in. A return needs none.
                type: object
                properties:
                  gates:
                    description: Gates that a version attests to have passed.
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
                  approvals:
                    description: How many people, besides its author, approved the merged pull request that made the move.
                    type: integer
                    minimum: 1
                    maximum: 100
