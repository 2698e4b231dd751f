# A provider being installed: 100 CRDs, ten a second.
jobs:
  - name: crd-flood
    jobIterations: 100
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
          group: flood.load.example.com
