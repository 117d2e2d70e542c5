apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: releases.soupctl.dev
spec:
  group: soupctl.dev
  scope: Namespaced
  names:
    kind: Release
    singular: release
    plural: releases
    categories:
    - soupctl
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A signed, attested version of an adapter. It is sealed once and afterwards only copied.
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
            - adapter
            - sign
            properties:
              lifecycle:
                description: Guards against accidents.
                type: object
                properties:
                  preventDestroy:
                    description: 'Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it still holds once the manifest is deleted. Default: `false`.'
                    type: boolean
              adapter:
                description: What is released. All its gates must pass.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
                pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
              version:
                description: "Omitted: 12 hex digits of the adapter's digest."
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              format:
                description: '`gguf` is an adapter for llama.cpp, and `mlx` one for mlx-lm. `merged` is a whole model, and `merged-gguf` one for llama.cpp and Ollama. The gates score those again. Default: `peft`.'
                type: string
                enum:
                - peft
                - gguf
                - mlx
                - merged
                - merged-gguf
              quantization:
                description: 'For `merged-gguf`. Omitted: `q8_0`.'
                x-kubernetes-preserve-unknown-fields: true
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                minItems: 1
                maxItems: 0
                pattern: ^(f32|f16|q8_0|q6_k|q5_k_m|q4_k_m|q4_0|q3_k_m|q2_k)$
              sign:
                description: Who signs. A new signer signs new versions and new moves only.
                type: object
                properties:
                  publicKey:
                    description: The PEM file of an ECDSA P-256 public key.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    minItems: 1
                    maxItems: 0
                  keyless:
                    description: An identity that Sigstore certifies.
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
              vouchFor:
                description: Versions of an earlier signer that are to verify against this one too, as after a leak.
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  minProperties: 1
                  maxProperties: 0
                  minItems: 1
                  maxItems: 0
              publish:
                description: 'Folders, `oci://HOST/PATH`, `hf://OWNER`, or a prefix in `s3://`, `gs://` or `az://`. Each gets every version, and a pointer to the one in force. Default: `[dist]`.'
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
              use:
                description: What the licences of the whole lineage must permit.
                type: object
                properties:
                  commercial:
                    description: 'Whether the adapter serves a commercial purpose. Default: `false`.'
                    type: boolean
                  redistributed:
                    description: 'Whether its files are given to anyone outside. Default: `false`.'
                    type: boolean
                  monthlyUsers:
                    description: The monthly active users of your products. Needed where a licence limits them.
                    type: integer
                    minimum: 0
                    maximum: 9007199254740992
                    exclusiveMaximum: true
              licenses:
                description: Which licences the lineage may have.
                type: object
                properties:
                  allow:
                    description: Only these licences.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    minLength: 1
                  deny:
                    description: None of these licences.
                    x-kubernetes-preserve-unknown-fields: true
                    minProperties: 1
                    maxProperties: 0
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                  waivers:
                    description: Exceptions to `use`, `allow` and `deny`.
                    type: array
                    items:
                      type: object
                      required:
                      - resource
                      - license
                      - reason
                      properties:
                        resource:
                          description: A model, dataset or imported adapter, as in `dataset/tickets`.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        license:
                          description: Its licence, or `unknown`. The waiver lapses if that changes.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        reason:
                          description: Why it may be used all the same. The release attests this.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
              ungated:
                description: 'Required to release an adapter that has no gates, or none that could have failed. Default: `false`.'
                type: boolean
              requireCleanTree:
                description: 'Seal only a build whose manifests and data were committed when it was made. Default: `false`.'
                type: boolean
              spdx:
                description: 'Adds `bom.spdx.json`, an SPDX 3.0 BOM, to the signed files. Default: `false`.'
                type: boolean
              disclosePrompt:
                description: 'Puts the text of the system prompt and the tools into `serving.json`. Default: `false`.'
                type: boolean
              withdrawn:
                description: Versions to recall. Removing an entry undoes nothing.
                type: array
                items:
                  type: object
                  required:
                  - version
                  - reason
                  properties:
                    version:
                      description: A version that was published.
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                    reason:
                      description: Why. It is signed, and `verify` gives it to all who ask.
                      x-kubernetes-preserve-unknown-fields: true
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                      maxLength: 1000
                    erase:
                      description: 'Also deletes its weights, wherever soupctl has put them. Default: `false`.'
                      type: boolean
