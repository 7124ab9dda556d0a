# Thalassa as a KServe runtime: one repository for each InferenceService.
# See docs/guides/deployment.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: thalassa
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8002"
  protocolVersions: [v2, grpc-v2]
  # None has autoSelect, so installing this moves no service: each names `runtime: thalassa`.
  supportedModelFormats:
    - {name: triton, version: "2"}
    - {name: onnx, version: "1"}
    - {name: pytorch, version: "1"}
    - {name: tensorflow, version: "1"}
    - {name: tensorflow, version: "2"}
  containers:
    - name: kserve-container
      image: thalassa:0.1.0-all
      args:
        - tritonserver
        - --model-store=/mnt/models
        - --grpc-port=9000
        - --http-port=8080
        - --allow-grpc=true
        - --allow-http=true
        # With the grace period, this stays within a pod's default of 30 s.
        - --exit-timeout-secs=20
        - --shutdown-grace-secs=5
        # A scrape by annotation sends no API key. Remove this if your Prometheus sends one.
        - --allow-metrics-without-key=true
      # The ports open once the models have loaded, which may take 10 minutes.
      startupProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 1
        failureThreshold: 600
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 2
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        timeoutSeconds: 5
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
