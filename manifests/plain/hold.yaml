# Made from ../chart by "make update-generated". Do not edit.
---
# Makes an Argo CD Application wait while Breakwater withholds one of its kinds. Argo CD cannot see
# those objects, so it would delete or sync the Application without them. Needs Kubernetes 1.30 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  # Breakwater's replicas record the withheld kinds here.
  name: breakwater-hold
  namespace: "breakwater"
  labels:
    breakwater.dev/hold: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: breakwater-hold
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [breakwater-hold]
    verbs: [get]
  # Whether one is already being deleted or synced. They are read only when a kind is about to be withheld.
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: breakwater-hold
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: breakwater-hold
subjects:
  - kind: ServiceAccount
    name: breakwater
    namespace: "breakwater"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: breakwater-hold
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [breakwater-hold]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: breakwater-hold
  namespace: "breakwater"
  labels:
    app.kubernetes.io/name: breakwater
    app.kubernetes.io/instance: "breakwater"
    app.kubernetes.io/version: "v0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: breakwater-hold
subjects:
  - kind: ServiceAccount
    name: breakwater
    namespace: "breakwater"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: breakwater-hold
  labels:
    breakwater.dev/hold: "true"
spec:
  # An Application that the expressions cannot read must not be locked.
  failurePolicy: Ignore
  paramKind:
    apiVersion: v1
    kind: ConfigMap
  matchConstraints:
    resourceRules:
      - operations: [UPDATE, DELETE]
        apiGroups: [argoproj.io]
        apiVersions: ["*"]
        resources: [applications]
  variables:
    - name: app
      expression: "request.operation == 'DELETE' ? oldObject : object"
    - name: messages
      expression: oldObject.?status.?conditions.orValue([]).map(c, c.?message.orValue(''))
    # Breakwater's refusal to read an object has reached the Application's conditions.
    - name: saysItWaits
      expression: "variables.messages.exists(m, m.contains('Breakwater: this Application waits for'))"
    # "*" is for a cluster whose name in Argo CD Breakwater does not know.
    - name: destinations
      expression: >-
        [string(variables.app.spec.?destination.?server.orValue('')), string(variables.app.spec.?destination.?name.orValue('')),
        variables.saysItWaits ? '*' : '']
    # A line has GROUP/KIND, a destination and "wait" or "deploy", with tabs between them.
    # A kind that resource.exclusions names is no longer Argo CD's to manage.
    - name: withheld
      expression: >-
        (params == null ? '' : string(params.?data.?kinds.orValue(''))).split('\n').map(line, line.split('\t'))
        .filter(w, size(w) == 3 && variables.destinations.exists(d, d == w[1] || d == w[1] + '/') &&
        !variables.app.?status.?conditions.orValue([]).exists(c, c.type == 'ExcludedResourceWarning' && c.message.contains(' ' + w[0] + ' ')))
    # A failed comparison empties status.resources, so the last sync counts too.
    - name: owned
      expression: >-
        variables.withheld.filter(w,
        oldObject.?status.?resources.orValue([]).exists(r, r.?group.orValue('') + '/' + r.kind == w[0]) ||
        oldObject.?status.?operationState.?syncResult.?resources.orValue([]).exists(r,
        r.?group.orValue('') + '/' + r.kind == w[0] && r.?status.orValue('') != 'Pruned' && !has(r.hookType)))
    - name: waitsFor
      expression: variables.owned.filter(w, w[2] == 'wait').map(w, w[0])
    - name: mayOwnUnseen
      expression: >-
        variables.saysItWaits || size(variables.owned) > 0 ||
        size(variables.withheld) > 0 && oldObject.?status.?operationState.hasValue() &&
        size(oldObject.status.?resources.orValue([])) == 0 && oldObject.status.?sync.?status.orValue('') == 'Unknown'
    - name: finalizers
      expression: oldObject.metadata.?finalizers.orValue([]).filter(f, f.startsWith('resources-finalizer.argocd.argoproj.io'))
    # argocd-server and kubectl act for a person.
    - name: isController
      expression: >-
        (request.userInfo.username.startsWith('system:serviceaccount:') || request.userInfo.username.contains('application-controller')) &&
        !request.userInfo.username.endsWith('-server') && !dyn(request.options).?fieldManager.orValue('').startsWith('kubectl')
    - name: why
      expression: >-
        'Argo CD cannot see its objects of ' + (size(variables.owned) > 0 ? 'the kind ' + variables.owned[0][0] : 'a kind') +
        ' while their list fails. "breakwater doctor" names the cause and the remedy'
  validations:
    - expression: >-
        request.operation != 'DELETE' || has(oldObject.metadata.deletionTimestamp) || size(variables.finalizers) == 0 || !variables.mayOwnUnseen
      reason: Forbidden
      messageExpression: >-
        'Breakwater: deleting this Application now would leave objects behind. ' + variables.why + '. To delete it without its objects, first remove its finalizer'
    - expression: >-
        request.operation != 'UPDATE' || !has(oldObject.metadata.deletionTimestamp) ||
        variables.finalizers.all(f, f in object.metadata.?finalizers.orValue([])) || !variables.isController || !variables.mayOwnUnseen
      reason: Forbidden
      messageExpression: "'Breakwater: the deletion of this Application waits. ' + variables.why"
    # After a commit that drops the last such object, Argo CD reads none. It would sync the rest, and call that Synced.
    - expression: request.operation != 'UPDATE' || !has(object.operation) || has(oldObject.operation) || size(variables.waitsFor) == 0
      reason: Forbidden
      messageExpression: "'Breakwater: this Application cannot be synced whole. ' + variables.why"
    # A status that names the cause stays until the kind is back. Any other may give way to Unknown, which is true as it stands.
    - expression: >-
        request.operation != 'UPDATE' || size(variables.waitsFor) == 0 || !object.?status.?sync.hasValue() || object.status == oldObject.status ||
        !variables.saysItWaits && object.status.sync.?status.orValue('') == 'Unknown' ||
        variables.waitsFor.all(kind, object.status.?resources.orValue([]).exists(r, r.?group.orValue('') + '/' + r.kind == kind)) &&
        (!variables.saysItWaits || object.status.?conditions.orValue([]).exists(c, c.?message.orValue('').contains('Breakwater: this Application waits for')))
      reason: Forbidden
      messageExpression: "'Breakwater: this status leaves out objects that may still exist. ' + variables.why"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: breakwater-hold
  labels:
    breakwater.dev/hold: "true"
spec:
  policyName: breakwater-hold
  validationActions: [Deny]
  paramRef:
    name: breakwater-hold
    namespace: "breakwater"
    parameterNotFoundAction: Allow
---
# Holds a deletion on the Application's conditions alone. An API server stops following ConfigMaps
# for policies when the last such binding goes, so after a reinstall it may not see the one above.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: breakwater-hold-conditions
  labels:
    breakwater.dev/hold: "true"
spec:
  policyName: breakwater-hold
  validationActions: [Deny]
