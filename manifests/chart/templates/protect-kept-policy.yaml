{{- if .Values.protectKeptPolicy.enabled }}
{{ .Files.Get "files/protect-kept-policy.yaml" }}
{{- end }}
