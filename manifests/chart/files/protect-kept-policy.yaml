# Refuses to delete objects that are annotated helm.sh/resource-policy: keep, for
# every client of the API server. Needs Kubernetes 1.30 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protect-kept.breakwater.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - operations: [DELETE]
        apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
  matchConditions:
    - name: is-kept
      expression: >-
        oldObject != null &&
        has(oldObject.metadata.annotations) &&
        'helm.sh/resource-policy' in oldObject.metadata.annotations &&
        oldObject.metadata.annotations['helm.sh/resource-policy'].trim().lowerAscii() == 'keep' &&
        !has(oldObject.metadata.deletionTimestamp)
    # Controllers copy annotations, as from a Deployment to its ReplicaSets, and must
    # go on cleaning up. They are listed by name because agents' accounts, such as
    # argocd-manager, live in kube-system too.
    - name: is-not-kubernetes-itself
      expression: >-
        !request.userInfo.username.startsWith('system:node:') &&
        !(request.userInfo.username in ['system:apiserver', 'system:kube-controller-manager', 'system:kube-scheduler']) &&
        !['cronjob-controller', 'daemon-set-controller', 'deployment-controller', 'endpoint-controller',
          'endpointslice-controller', 'endpointslicemirroring-controller', 'generic-garbage-collector',
          'job-controller', 'namespace-controller', 'node-controller', 'persistent-volume-binder',
          'pod-garbage-collector', 'replicaset-controller', 'replication-controller',
          'statefulset-controller', 'ttl-after-finished-controller'
        ].exists(name, request.userInfo.username == 'system:serviceaccount:kube-system:' + name)
  variables:
    - name: remedy
      expression: >-
        ['helm.sh/hook', 'argocd.argoproj.io/hook'].exists(key, key in oldObject.metadata.annotations)
        ? 'Argo CD deletes hooks before each sync: in the chart, replace its helm.sh/hook or argocd.argoproj.io/hook annotations with argocd.argoproj.io/sync-wave: "-1".'
        : 'To stop Argo CD from pruning it, add the annotation argocd.argoproj.io/sync-options: Prune=false,Delete=false.'
  validations:
    # A refusal inside a namespace that is being deleted would leave it Terminating for ever.
    - expression: namespaceObject != null && has(namespaceObject.metadata.deletionTimestamp)
      reason: Forbidden
      message: "The object is annotated helm.sh/resource-policy: keep. To delete it on purpose, first remove that annotation."
      messageExpression: >-
        oldObject.metadata.name + ' is annotated helm.sh/resource-policy: keep. ' + variables.remedy +
        ' To delete it on purpose, first remove helm.sh/resource-policy from it'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protect-kept.breakwater.dev
spec:
  policyName: protect-kept.breakwater.dev
  validationActions: [Deny]
