# The volume claim that `causcf submit` uses by default, and a pod through which `kubectl cp` reaches it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: causcf
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared  # one of yours that many nodes can write at once, such as NFS or CephFS
  resources:
    requests:
      storage: 100Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: causcf-files
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    # Hands the new volume to the image's user. Leave these two out for a volume that others use too.
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: files
      image: registry.example/causcf:1
      command: [sleep, 1d]
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /claim}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: causcf}
