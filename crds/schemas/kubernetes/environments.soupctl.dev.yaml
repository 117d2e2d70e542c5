apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: environments.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Environment
    singular: environment
    plural: environments
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: The packages that training and scoring run with, pinned once for each platform. Python, the accelerator's runtime and the training stack are always pinned. `environment/default` exists without a manifest.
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
              packages:
                description: More packages to pin, and bounds on any, as in `torch>=2.13,<3`. After an edit, the next `apply` pins again.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
