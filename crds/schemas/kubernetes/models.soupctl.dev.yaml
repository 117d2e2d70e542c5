apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: models.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Model
    singular: model
    plural: models
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A base model, pinned by the digest of its weights, config, tokenizer and chat template.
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
              source:
                description: '`hf://OWNER/NAME`, or a folder with safetensors weights.'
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
              lifecycle:
                description: Guards against accidents.
                type: object
                properties:
                  preventDestroy:
                    description: 'Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it still holds once the manifest is deleted. Default: `false`.'
                    type: boolean
              chatTemplate:
                description: A Jinja file, or the Jinja itself, to use in place of the model's own chat template.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              templateArgs:
                description: 'Variables for the chat template, as in `{enable_thinking: false}`. Booleans and numbers keep their types, unless they are in quotes. A bare `yes`, `no`, `on` or `off` is refused, and so is a name that the template never reads.'
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
              processorArgs:
                description: 'Settings for the processor of images or audio, as in `{do_image_splitting: false}`.'
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
              stopTokens:
                description: Single tokens that end an answer, beside those that the model's config lists.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              trustRemoteCode:
                description: 'Allow the Python files that come with the model to run. They join its digest. Default: `false`.'
                type: boolean
              license:
                description: Read from the model card if omitted.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                minLength: 1
