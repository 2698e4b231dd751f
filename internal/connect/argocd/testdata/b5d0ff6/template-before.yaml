metadata:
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
    - name: NO_PROXY
      value: mine.test
    - name: KUBERNETES_SERVICE_HOST
      value: own.public.test
    image: argocd:v2.11.2
    imagePullPolicy: IfNotPresent
    name: argocd-application-controller
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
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
  - emptyDir: {}
    name: home
