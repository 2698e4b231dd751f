apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widget{{ .Iteration }}s.{{ .group }}
spec:
  group: {{ .group }}
  scope: Namespaced
  names:
    kind: Widget{{ .Iteration }}
    plural: widget{{ .Iteration }}s
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
            spec:
              type: object
              properties:
{{- range $block := until 20 }}
                block{{ $block }}:
                  type: object
                  description: Settings of block {{ $block }} of the widget.
                  properties:
{{- range $field := until 10 }}
                    field{{ $field }}:
                      type: string
                      description: Field {{ $field }} of block {{ $block }}. The provider chooses a value if it is empty.
{{- end }}
{{- end }}
