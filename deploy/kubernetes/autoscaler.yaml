# Adds pods while requests wait in the queues. ../prometheus/adapter-values.yaml gives the metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: thalassa
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: thalassa}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: thalassa_queued_requests}
        target: {type: AverageValue, averageValue: "4"}
  behavior:
    # A queue is empty or grows without end, so its length says little about how far to go.
    scaleUp:
      policies: [{type: Percent, value: 100, periodSeconds: 60}]
    scaleDown:
      stabilizationWindowSeconds: 300
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
