apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: manifestsets.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: ManifestSet
    singular: manifestset
    plural: manifestsets
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: The same manifests for each of several inputs. Its labels are given to each of them.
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
            - resources
            properties:
              defaults:
                description: Values for the inputs that do not give their own.
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
              inputs:
                description: A mapping of values for each customer, language or the like.
                type: array
                items:
                  type: object
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
              matrix:
                description: Lists of values. Every combination of them is made, for each of `inputs`.
                type: object
                additionalProperties:
                  type: array
                  minItems: 1
                  items:
                    x-kubernetes-preserve-unknown-fields: true
              resources:
                description: Manifests, in which `${KEY}` stands for a value, `${id}` for a name made of the values, and `$${` for `${`. They need no `apiVersion`.
                type: array
                minItems: 1
                items:
                  type: object
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
