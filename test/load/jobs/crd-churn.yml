# CRDs that keep arriving: a new one every 5 seconds for a minute.
jobs:
  - name: crd-churn
    jobIterations: 12
    jobIterationDelay: 5s
    qps: 10
    burst: 10
    namespacedIterations: false
    cleanup: false
    # The control plane has no nodes to pull images or run pods.
    preLoadImages: false
    waitWhenFinished: false
    objects:
      - objectTemplate: crd.yml
        replicas: 1
        inputVars:
          group: churn.load.example.com
