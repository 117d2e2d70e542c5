apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workspaces.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Workspace
    singular: workspace
    plural: workspaces
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Settings for the whole workspace. There is at most one.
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
              store:
                description: 'A folder, or `s3://BUCKET/PREFIX`. Whoever can write to it is trusted as a builder. Default: `.soupctl/store`.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
