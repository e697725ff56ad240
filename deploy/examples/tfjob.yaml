# Training under Kubeflow's operator, which sets TF_CONFIG, in place of `causcf submit`.
# The job file lies on the volume. Delete the TFJob before the NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: causcf-tfjob
spec:
  podSelector: &ours
    matchLabels: {app.kubernetes.io/instance: causcf-tfjob}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: *ours}]  # a task runs whatever it is sent
      ports: [{port: 2222}]
---
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: causcf-tfjob
spec:
  runPolicy:
    cleanPodPolicy: Running  # or the servers could outlive the chief
    backoffLimit: 30  # restarts of all tasks together
    activeDeadlineSeconds: 604800
    ttlSecondsAfterFinished: 86400
  tfReplicaSpecs:
    Chief:
      replicas: 1
      # Not ExitCode, which would give up on the 1 with which the chief asks to start again.
      restartPolicy: OnFailure
      template: &task
        metadata:
          labels: {app.kubernetes.io/instance: causcf-tfjob}
        spec:
          automountServiceAccountToken: false
          shareProcessNamespace: true  # as process 1, a task would ignore SIGTERM
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: tensorflow  # the operator looks for this name, and the port's
              image: registry.example/causcf:1
              command: [python, -P, -m, trainer.task, /data/feed/job.toml]
              env:
                - {name: CAUSCF_RUN_ID, value: run-1}  # change it for every new run
              ports:
                - {name: tfjob-port, containerPort: 2222}
              # No readiness or startup probe: the operator's Services would hide a task until it passed.
              livenessProbe:
                exec:
                  command: [python, -P, -m, causcf_core.liveness, "2222"]
                initialDelaySeconds: 900  # the chief answers only once the others have, within start_timeout
                timeoutSeconds: 10
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: causcf}
    PS:
      replicas: 2
      restartPolicy: OnFailure
      template: *task
    Worker:
      replicas: 8
      restartPolicy: OnFailure
      template: *task
