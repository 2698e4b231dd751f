apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
      annotations:
        example.com/rollme: {{ .Values.rollme | default (randAlpha 12) }}
    spec:
      containers: [{name: app, image: none}]
