# Thalassa as a ModelMesh runtime, behind the built-in Triton adapter.
# See docs/guides/deployment.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: thalassa-modelmesh
spec:
  multiModel: true
  protocolVersions: [grpc-v2]
  grpcEndpoint: port:8085
  grpcDataEndpoint: port:8001
  builtInAdapter:
    serverType: triton
    runtimeManagementPort: 8001
    # What ModelMesh leaves free for the server and its frameworks: 1 GiB.
    memBufferBytes: 1073741824
    modelLoadingTimeoutMillis: 90000
  # None has autoSelect, so installing this moves no model: each names its runtime.
  supportedModelFormats:
    - {name: onnx, version: "1"}
    - {name: pytorch, version: "1"}
    - {name: tensorflow, version: "1"}
    - {name: tensorflow, version: "2"}
    - {name: keras, version: "2"}
    - {name: xgboost, version: "1"}
    - {name: lightgbm, version: "3"}
    - {name: sklearn, version: "0"}
  containers:
    - name: triton # The adapter's serverType.
      image: thalassa:0.1.0-all
      command: [/bin/sh, -c]
      # The adapter may run as another user, and writes to the repository. Only the pod's own
      # containers need the APIs, which can load code; the metrics are open to the cluster.
      args:
        - >-
          mkdir -p /models/_triton_models;
          chmod 777 /models/_triton_models;
          exec tritonserver
          --model-repository=/models/_triton_models
          --model-control-mode=explicit
          --strict-readiness=false
          --host=127.0.0.1
          --metrics-address=0.0.0.0
          --allow-metrics-without-key=true
      livenessProbe:
        exec:
          command: [curl, -fsS, --max-time, "5", "http://127.0.0.1:8000/v2/health/live"]
        initialDelaySeconds: 5
        timeoutSeconds: 6
      resources:
        requests: {cpu: 500m, memory: 2Gi}
        limits: {cpu: "4", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
