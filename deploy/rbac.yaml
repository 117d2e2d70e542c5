# kubectl apply --namespace NAMESPACE --filename deploy/rbac.yaml
#
# `soupctl` is for whoever runs `soupctl apply`. `soupctl-worker` is for the pods: it has no rights,
# and is there to be bound to a cloud role that can reach the store.
apiVersion: v1
kind: ServiceAccount
metadata: {name: soupctl}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: soupctl-worker}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: soupctl}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: soupctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: soupctl}
subjects:
  - {kind: ServiceAccount, name: soupctl}
