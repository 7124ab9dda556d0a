apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris
  annotations:
    serving.kserve.io/deploymentMode: RawDeployment
    serving.kserve.io/enable-prometheus-scraping: "true"
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4
    model:
      runtime: thalassa
      modelFormat: {name: triton}
      protocolVersion: v2
      # A whole repository, such as a copy of examples/models, on the volume claim `models`.
      storageUri: pvc://models/repository
      # These follow the runtime's arguments.
      args: [--log-format=json]
