apiVersion: v1
kind: Secret
metadata:
  name: database
stringData:
  user: app
  password: {{ .Values.password | default (randAlpha 24) }}
