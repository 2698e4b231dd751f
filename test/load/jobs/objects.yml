# An agent's everyday traffic: 500 ConfigMaps are created, read, patched and deleted, 100 a second.
jobs:
  - name: create-objects
    jobIterations: 500
    qps: 100
    burst: 100
    namespacedIterations: false
    cleanup: false
    # The control plane has no nodes to pull images or run pods.
    preLoadImages: false
    waitWhenFinished: false
    watchers:
      - kind: ConfigMap
        apiVersion: v1
        labelSelector: {kube-burner.io/job: create-objects}
        replicas: 10
    objects:
      - objectTemplate: configmap.yml
        replicas: 1
{{- range $verb := list "read" "patch" "delete" }}
  - name: {{ $verb }}-objects
    jobType: {{ $verb }}
    qps: 100
    burst: 100
    preLoadImages: false
    waitWhenFinished: false
    objects:
      - kind: ConfigMap
        apiVersion: v1
        labelSelector: {kube-burner.io/job: create-objects}
{{- if eq $verb "patch" }}
        objectTemplate: configmap-patch.yml
        patchType: application/merge-patch+json
{{- end }}
{{- end }}
