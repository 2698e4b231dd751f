{{- if not .Values.accountOnly }}
{{- $name := include "breakwater.name" . }}
{{- $fleet := include "breakwater.fleetNamespace" . }}
{{- $tlsSecret := include "breakwater.tlsSecret" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "breakwater.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "breakwater.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "breakwater.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ .Values.priorityClass.existing | default (include "breakwater.clusterName" .) }}
      terminationGracePeriodSeconds: {{ .Values.shutdown.gracePeriodSeconds }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "breakwater.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: breakwater
          {{- with .Values.image }}
          image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) (not (empty .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            - --bind-address=0.0.0.0
            - --secure-port=8443
            - --proxy-port=8080
            - --metrics-port=9090
            - --cache-dir=/var/cache/breakwater
            - --shutdown-delay-duration={{ .Values.shutdown.delaySeconds }}s
            {{- if .Values.upstream.kubeconfigSecret }}
            - --kubeconfig=/etc/breakwater/upstream/kubeconfig
            {{- else }}
            - --proxy-target=kubernetes.default.svc
            {{- end }}
            {{- if $fleet }}
            - --argocd-namespace={{ $fleet }}
            {{- with .Values.fleet.examineInterval }}
            - --examine-interval={{ . }}
            {{- end }}
            {{- with .Values.fleet.clusterSelector }}
            - {{ printf "--cluster-selector=%s" . | quote }}
            {{- end }}
            {{- if .Values.fleet.refreshRecovered }}
            - --refresh-recovered
            {{- end }}
            {{- end }}
            {{- if (.Values.fleet).kubeconfigsSecret }}
            - --clusters-dir=/etc/breakwater/clusters
            {{- end }}
            {{- if ne (include "breakwater.clusterName" .) "breakwater" }}
            - --hold-policy={{ include "breakwater.clusterName" . }}-hold
            {{- end }}
            {{- if (.Values.hold).deployAnyway }}
            - --withheld-applications=deploy
            {{- end }}
            {{- range .Values.proxyTargets }}
            - {{ printf "--proxy-target=%s" . | quote }}
            {{- end }}
            {{- if $tlsSecret }}
            - --tls-cert-file=/etc/breakwater/tls/tls.crt
            - --tls-private-key-file=/etc/breakwater/tls/tls.key
            {{- if .Values.apiService.enabled }}
            - --tls-ca-file=/etc/breakwater/tls/ca.crt
            {{- end }}
            {{- else }}
            - --ca-secret={{ .Release.Namespace }}/{{ include "breakwater.caSecret" . }}
            {{- if .Values.upstream.kubeconfigSecret }}
            - --ca-secret-in-cluster
            {{- end }}
            {{- range include "breakwater.certificateNames" . | fromJsonArray }}
            - {{ printf "--tls-san=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.apiService.enabled }}
            - --api-port=8444
            - --api-service={{ .Release.Namespace }}/{{ $name }}:8444
            - --api-service-owner=breakwater-reader
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: 8443, protocol: TCP}
            - {name: proxy, containerPort: 8080, protocol: TCP}
            - {name: metrics, containerPort: 9090, protocol: TCP}
            {{- if .Values.apiService.enabled }}
            - {name: api, containerPort: 8444, protocol: TCP}
            {{- end }}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            {{- include "breakwater.resources" . | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cache, mountPath: /var/cache/breakwater}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /etc/breakwater/tls, readOnly: true}
            {{- end }}
            {{- if .Values.upstream.kubeconfigSecret }}
            - {name: upstream, mountPath: /etc/breakwater/upstream, readOnly: true}
            {{- end }}
            {{- if (.Values.fleet).kubeconfigsSecret }}
            - {name: clusters, mountPath: /etc/breakwater/clusters, readOnly: true}
            {{- end }}
      volumes:
        - name: cache
          {{- .Values.cache.volume | default (dict "emptyDir" (dict "sizeLimit" (ternary "1Gi" "8Gi" (empty (include "breakwater.isFleet" .))))) | toYaml | nindent 10 }}
        {{- with $tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with (.Values.fleet).kubeconfigsSecret }}
        - name: clusters
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.upstream.kubeconfigSecret }}
        - name: upstream
          secret:
            secretName: {{ quote . }}
        {{- end }}
{{- end }}
