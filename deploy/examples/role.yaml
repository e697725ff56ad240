# All that `causcf submit`, `status`, `logs` and `cancel` need, within one namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: causcf
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [services, configmaps]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log, events, persistentvolumeclaims]
    verbs: [get, list]
