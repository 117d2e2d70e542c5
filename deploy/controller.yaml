# kubectl apply --namespace NAMESPACE --filename deploy/controller.yaml
#
# Set the image and the repository first. The Secret `soupctl-controller` holds the environment:
# git's and the store's credentials, and the signing key. To train in Jobs, bind the Role of
# rbac.yaml to this ServiceAccount too.
apiVersion: v1
kind: ServiceAccount
metadata: {name: soupctl-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: soupctl-controller}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: soupctl-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: soupctl-controller}
subjects:
  - {kind: ServiceAccount, name: soupctl-controller}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: soupctl-controller}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: soupctl-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: soupctl-controller}
    spec:
      serviceAccountName: soupctl-controller
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: controller
          image: registry.example.com/soupctl:latest
          command: [soupctl, controller, "https://git.example.com/acme/adapters.git"]
          args: [--namespace, $(NAMESPACE), --listen, "0.0.0.0:8080", --work-dir, /work]
          env:
            - {name: HOME, value: /work}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          envFrom:
            - secretRef: {name: soupctl-controller}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: work, mountPath: /work}
      volumes:
        - {name: work, emptyDir: {}}
