# Values for prometheus-adapter's Helm chart. They give Kubernetes the pod metric
# thalassa_queued_requests: the requests that wait in all of a pod's queues, averaged over a minute.
rules:
  custom:
    - seriesQuery: nv_inference_pending_request_count{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^.*$, as: thalassa_queued_requests}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
