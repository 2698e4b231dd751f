# Sends Flux's kustomize-controller and helm-controller through Breakwater. It holds no secret.
# Save it as breakwater.yaml beside gotk-components.yaml, and add to the kustomization.yaml there:
#
#   patches:
#     - path: breakwater.yaml
#       target: {kind: Deployment, labelSelector: "app.kubernetes.io/component in (kustomize-controller,helm-controller)"}
#
# While Breakwater is down, Flux cannot apply a revert. To get it going again, run:
#   breakwater disconnect flux --apply
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      annotations:
        breakwater.dev/kubeconfig: |
          apiVersion: v1
          clusters:
          - cluster:
              certificate-authority-data: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJvakNDQVVpZ0F3SUJBZ0lVUm9jVG5pNHNyYlVldERYQ1dTQy8wemVETyswd0NnWUlLb1pJemowRUF3SXcKSXpFaE1COEdBMVVFQXd3WVluSmxZV3QzWVhSbGNpMWpZVUF4TnprNE56RXlNRFF4TUI0WERUSTJNVEl6TVRBNQpNVFF3TVZvWERUTTJNVEl5T0RFd01UUXdNVm93SXpFaE1COEdBMVVFQXd3WVluSmxZV3QzWVhSbGNpMWpZVUF4Ck56azROekV5TURReE1Ga3dFd1lIS29aSXpqMENBUVlJS29aSXpqMERBUWNEUWdBRWkwTitYZ2FidHZoL09OWjcKZnNUZHBHUGovNklUOTNOTXBMb3d2d09rZ3RpTGhZRmpPNUxqVEcrMHJoM0JyNXZLRERFbEpjRVRQaCtYcDlnNgptN1FrMGFOYU1GZ3dEZ1lEVlIwUEFRSC9CQVFEQWdJRU1CTUdBMVVkSlFRTU1Bb0dDQ3NHQVFVRkJ3TUJNQklHCkExVWRFd0VCL3dRSU1BWUJBZjhDQVFBd0hRWURWUjBPQkJZRUZKMUg2Y1B6UDh5VXBHcEJkSWFKOGw4MERFaHIKTUFvR0NDcUdTTTQ5QkFNQ0EwZ0FNRVVDSVFEM0x1UlRIZ2lGc05ncTgxbHRpbkUwTDBXdEUrZUhzZlpabVdZKwpmTWpuMUFJZ1h3NVE2cUVETDZGRkxITmRqZHhoMUJpSGJTNzEzb1ZkYlpPYUFBT1RSZnM9Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
              server: https://breakwater.breakwater.svc
            name: breakwater
          contexts:
          - context:
              cluster: breakwater
              user: pod
            name: breakwater
          - context:
              cluster: ""
              user: ""
            name: direct
          current-context: breakwater
          kind: Config
          users:
          - name: pod
            user:
              tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    spec:
      containers:
      - env:
        - name: KUBECONFIG
          value: /var/run/breakwater/bypass:/var/run/breakwater/kubeconfig
        name: manager
        volumeMounts:
        - mountPath: /var/run/breakwater
          name: breakwater-kubeconfig
          readOnly: true
      volumes:
      - downwardAPI:
          items:
          - fieldRef:
              apiVersion: v1
              fieldPath: metadata.annotations['breakwater.dev/bypass']
            path: bypass
          - fieldRef:
              apiVersion: v1
              fieldPath: metadata.annotations['breakwater.dev/kubeconfig']
            path: kubeconfig
        name: breakwater-kubeconfig
