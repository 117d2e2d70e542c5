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
                description: 'A folder, or a prefix in `s3://`, `gs://` or `az://`. Without `builders`, all who write to it are trusted. Default: `.soupctl/store`.'
                x-kubernetes-preserve-unknown-fields: true
                minProperties: 1
                maxProperties: 0
                minItems: 1
                maxItems: 0
              executor:
                description: 'Where training and scoring run. Omitted: on the machine that runs `apply`.'
                type: object
                properties:
                  kubernetes:
                    description: Run each as a Job.
                    type: object
                    required:
                    - namespace
                    - image
                    properties:
                      namespace:
                        description: Where the Jobs run, in kubectl's current context.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                        pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                      image:
                        description: It has this version of soupctl with its training stack, and a numeric non-root user.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      serviceAccountName:
                        description: 'Of the pods. It needs no rights. Default: `default`.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      resources:
                        description: 'For each process: a Job asks for these times `execution.processes`.'
                        type: object
                        properties:
                          requests:
                            description: 'As in `{cpu: 4, memory: 16Gi}`.'
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                              minProperties: 1
                              maxProperties: 0
                              minItems: 1
                              maxItems: 0
                          limits:
                            description: 'As in `{nvidia.com/gpu: 1}`.'
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                              minProperties: 1
                              maxProperties: 0
                              minItems: 1
                              maxItems: 0
                      nodeSelector:
                        description: Labels that the node must have.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      tolerations:
                        description: Taints that the node may have.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: "The taint's key. Omitted: any."
                              x-kubernetes-preserve-unknown-fields: true
                              minProperties: 1
                              maxProperties: 0
                              minItems: 1
                              maxItems: 0
                            operator:
                              description: "How to match the taint's value. Default: `Equal`."
                              type: string
                              enum:
                              - Equal
                              - Exists
                            value:
                              description: The value, for `Equal`.
                              x-kubernetes-preserve-unknown-fields: true
                              minProperties: 1
                              maxProperties: 0
                              minItems: 1
                              maxItems: 0
                            effect:
                              description: "The taint's effect. Omitted: any."
                              type: string
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                            tolerationSeconds:
                              description: How long to bear a `NoExecute`.
                              type: integer
                              minimum: 0
                      runtimeClassName:
                        description: Of the pods, as in `nvidia`.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      priorityClassName:
                        description: Of the pods.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      schedulerName:
                        description: 'Of the pods. Omitted: the default one.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      labels:
                        description: Of each Job and its pods, such as a queue's name.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      annotations:
                        description: Of each Job and its pods.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      secrets:
                        description: Secrets whose keys become the worker's variables, such as the store's `AWS_*`.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      imagePullSecrets:
                        description: Secrets for the image's registry.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      startTimeoutSeconds:
                        description: "How long a Job may wait for a node and its image, while none of the run's is running. Default: `1200`."
                        type: integer
                        minimum: 1
                  slurm:
                    description: Run each as a batch job. `{}` takes every default.
                    type: object
                    properties:
                      partition:
                        description: "Omitted: the cluster's default."
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      account:
                        description: 'Omitted: your default.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      gpus:
                        description: 'For each of `execution.processes`. Default: `0`.'
                        type: integer
                        minimum: 0
                      gpuType:
                        description: 'As in `a100`. Omitted: any.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      time:
                        description: "Of one turn, after which a job saves and queues again. Omitted: the partition's."
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      setup:
                        description: Lines of bash to run first, such as `module load cuda`.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      options:
                        description: Other long options of sbatch, as in `--mem=32G`.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      logs:
                        description: 'A folder that the nodes share with this machine. Omitted: `~/.local/state/soupctl`.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                  skypilot:
                    description: Run each as a managed job, on a rented machine.
                    type: object
                    properties:
                      accelerators:
                        description: 'For each of `execution.processes`, as in `L4:1`. Omitted: none.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      infra:
                        description: 'As in `aws/us-east-1`. Omitted: the cheapest.'
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      spot:
                        description: 'Rent machines that may be taken back. Default: `false`.'
                        type: boolean
                      maxPricePerHour:
                        description: For one machine, in US dollars.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      image:
                        description: A container image that has this version of soupctl.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                      setup:
                        description: Lines of bash to run first, such as its installation.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                      secrets:
                        description: Variables of `apply` that the worker gets, such as the store's credentials.
                        x-kubernetes-preserve-unknown-fields: true
                        minProperties: 1
                        maxProperties: 0
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
              trackers:
                description: Where settings, curves and scores are sent.
                type: array
                items:
                  type: object
                  properties:
                    mlflow:
                      description: Needs the extra `mlflow`.
                      type: object
                      required:
                      - uri
                      properties:
                        uri:
                          description: The tracking server. Credentials come from MLflow's own variables.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                        experiment:
                          description: 'It is made if it is missing. Default: `soupctl`.'
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          minLength: 1
                    tensorboard:
                      description: Needs the extra `tensorboard`.
                      type: object
                      required:
                      - dir
                      properties:
                        dir:
                          description: It gets a folder for each build.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                    wandb:
                      description: Needs the extra `wandb`.
                      type: object
                      required:
                      - project
                      properties:
                        project:
                          description: The key and the mode come from wandb's own variables.
                          x-kubernetes-preserve-unknown-fields: true
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          minLength: 1
              builders:
                description: Who may train and score. What none of them has signed is neither reused nor sealed.
                type: array
                items:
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
