# TensorFlow Serving on the exports of paper.toml. It picks up each new version by itself.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: causcf-serving
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/instance: causcf-serving}
  policyTypes: [Ingress]
  ingress:
    # The server has no authentication, so only pods with this label may call it.
    - from:
        - podSelector:
            matchLabels: {causcf/client: "true"}
      ports: [{port: 8500}, {port: 8501}]
---
apiVersion: v1
kind: Service
metadata:
  name: causcf-serving
spec:
  selector: {app.kubernetes.io/instance: causcf-serving}
  ports:
    - {name: grpc, port: 8500}
    - {name: http, port: 8501}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: causcf-serving
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/instance: causcf-serving}
  template:
    metadata:
      labels: {app.kubernetes.io/instance: causcf-serving}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serving
          image: tensorflow/serving:2.22.0  # the release nearest to the TensorFlow that trained
          command:
            - tensorflow_model_server
            - --port=8500
            - --rest_api_port=8501
            - --model_name=causcf
            - --model_base_path=/data/feed/out/models/causcf/export
            - --file_system_poll_wait_seconds=30
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: http, containerPort: 8501}
          startupProbe:
            httpGet: {path: /v1/models/causcf/metadata, port: http}
            failureThreshold: 60
          readinessProbe:  # metadata is there only while a version is loaded
            httpGet: {path: /v1/models/causcf/metadata, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v1/models/causcf, port: http}
            timeoutSeconds: 10
          resources:  # two versions are in memory while one replaces the other
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: causcf, readOnly: true}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: causcf-serving
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/instance: causcf-serving}
