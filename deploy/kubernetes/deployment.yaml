# Thalassa on plain Kubernetes, with its models on the volume claim `models`.
# See docs/guides/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thalassa
spec:
  # The autoscaler owns `replicas`.
  selector:
    matchLabels: {app.kubernetes.io/name: thalassa}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: thalassa}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/path: /metrics
        prometheus.io/port: "8002"
    spec:
      automountServiceAccountToken: false
      # Above the sum of --shutdown-grace-secs and --exit-timeout-secs.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: thalassa
          image: thalassa:0.1.0-slim
          args:
            - tritonserver
            - --model-repository=/mnt/models
            - --shutdown-grace-secs=10
            - --exit-timeout-secs=30
            # A Service balances connections, so gRPC clients must reconnect to reach a new pod.
            - --grpc-max-connection-age=60000
            - --log-format=json
            # A scrape by annotation sends no API key, and the autoscaler needs the metrics.
            # Remove this if your Prometheus sends one.
            - --allow-metrics-without-key=true
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The ports open once the models have loaded, which may take 10 minutes.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          # The server sizes its threads and its byte budget from the limits.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /mnt/models, subPath: repository, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: thalassa
  labels: {app.kubernetes.io/name: thalassa}
spec:
  selector: {app.kubernetes.io/name: thalassa}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: metrics, port: 8002, targetPort: metrics, appProtocol: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: thalassa
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: thalassa}
