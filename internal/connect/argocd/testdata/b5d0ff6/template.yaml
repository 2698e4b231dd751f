metadata:
  annotations:
    breakwater.dev/ca-bundle: 957b21ad0a1f233b
    breakwater.dev/proxy: '{"version":1,"proxyUrl":"http://127.0.0.1:22602","servers":["https://kubernetes.default.svc","https://prod.test"],"direct":["vault.test"],"before":[{"name":"NO_PROXY","value":"mine.test"}],"noProxy":"2a6928621bfc6c10"}'
  labels:
    app: application-controller
spec:
  containers:
  - image: sidecar
    imagePullPolicy: Always
    name: sidecar
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  - env:
    - name: HTTPS_PROXY
      value: http://127.0.0.1:22602
    - name: NO_PROXY
      value: .cn,.com,.internal,.io,.local,.net,.org,.svc,.us,0.0.0.0/0,10.0.0.0/8,100.64.0.0/10,169.254.0.0/16,172.16.0.0/12,192.168.0.0/16,::/0,argocd-redis,argocd-repo-server,googleapis.com,login.microsoftonline.com,mine.test,sts.amazonaws.com,vault.test
    - name: KUBERNETES_SERVICE_HOST
      value: own.public.test
    image: argocd:v2.11.2
    imagePullPolicy: IfNotPresent
    name: argocd-application-controller
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: breakwater-ca-bundle
      readOnly: true
    - mountPath: /home/argocd
      name: home
  dnsPolicy: ClusterFirst
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext: {}
  serviceAccount: argocd-application-controller
  serviceAccountName: argocd-application-controller
  terminationGracePeriodSeconds: 30
  volumes:
  - name: breakwater-ca-bundle
    projected:
      defaultMode: 420
      sources:
      - serviceAccountToken:
          expirationSeconds: 3607
          path: token
      - configMap:
          name: breakwater-ca-bundle
      - downwardAPI:
          items:
          - fieldRef:
              apiVersion: v1
              fieldPath: metadata.namespace
            path: namespace
  - emptyDir: {}
    name: home
