// Package diagnose names the faults that cost GitOps agents a cluster.
//
// It is pure: a [Rule] reads a [State] and returns findings, with no clock,
// file or network of its own. That lets one set of rules serve three callers,
// each with its own way to fill the State:
//
//   - survey reads a cluster once with the user's credentials, for doctor, top and --examine-interval;
//   - manifest reads rendered files, for doctor -f and doctor drift;
//   - monitor follows the watches of a running server.
//
// A State also records how much of each [Input] was read. A rule whose input is
// missing is reported as not checked, so an empty State never looks healthy.
//
// A finding names an object's owner where its labels, annotations or field managers show one: an Argo CD Application,
// a Flux object, a Helm release or a controller. Each remedy that deletes, disables or loosens something says what
// that costs.
//
// Given Argo CD's Applications, a report ties each to the findings that affect it. effects.go says, for each rule,
// whom its fault reaches, which of Argo CD's errors it explains, and which other rule's fault may be its cause.
//
// # How the rules decide
//
// docs/findings.md says what each rule means. These are the finer points:
//
//   - shadowed-crd needs only the two objects, so it fires before the API server's next restart. It is also an error
//     when the aggregated API is down or not yet installed, and so cannot say which resources it has. OpenShift's own
//     pairs, in the security, quota and authorization groups, give no finding. Any other pair with different
//     resources is info, because most API servers send the CRD's requests to the aggregated API too.
//   - frozen-openapi names each CRD that has been established for 5 s and is not in the document.
//   - invalid-openapi covers "/" in a definition's name, a dangling reference, an array without items, and oneOf.
//     With oneOf, the document is 200 as JSON and 503 as protobuf, which is what clients ask for. A second Status,
//     DeleteOptions or WatchEvent is not reported, because healthy aggregated APIs bring their own.
//   - heavy-crds adds up the schemas of served versions.
//   - unavailable-apiservice fires if the APIService is not Available, or its discovery is stale.
//   - orphan-apiservice leaves out the APIServices that the API server manages.
//   - forbidden-resource gives one finding for each caller. A 403 that an aggregated API gives although RBAC allows
//     the list is an unlistable-resource.
//   - unwatchable-resource fires if a list has no resourceVersion, or a watch is refused or ends at once.
//   - conversion-webhook-down also counts a list that has no answer in 10 s while another version answers. A Service
//     with no ready endpoints only predicts a failure, and changes nothing in discovery.
//   - hot-loop takes any sustained rate for a loop in webhook configurations, CRDs and APIServices. In other kinds it
//     needs field managers that take a field from each other, and so misses a writer that only removes one.
//   - crd-churn counts changes within one second as one.
//   - webhook-unreachable cannot judge a webhook behind a URL or an ExternalName by its endpoints, so doctor reports
//     it as not checked.
//   - webhook-self-blocking puts a pod from the template of the workload behind the Service through the API server's
//     own matching code: rules, namespaceSelector, objectSelector and matchConditions. If the outcome depends on a
//     label that is not known, or on RBAC, the webhook is not checked. The remedy's patch keeps the rest of the
//     selector.
//   - webhook-blocks-system-pods tries the pods of each workload in kube-system. Where those are not known, it tries
//     a pod with the label k8s-app=kube-dns.
//   - webhook-certificate covers admission and conversion webhooks. One valid certificate in a bundle is enough. A CA
//     is about to expire in its last 30 days, if that is also the last fifth of its life. In a manifest an empty
//     bundle is a warning, unless something there will fill it: an injector's annotation, a Job whose command patches
//     that configuration, or a ClusterRole that may write it. With such a Job or role, a bad bundle is a placeholder,
//     and so a warning.
//   - removed-api-version does not stop the run, so the other manifests are still checked.
//   - too-large-to-apply counts bytes as kubectl and the API server do. Argo CD's tracking annotation adds a few
//     hundred more.
//   - unknown-kind is info for objects with the sync option SkipDryRunOnMissingResource=true. It cannot judge the
//     kinds of an aggregated API that is down or not yet installed.
//   - undeclared-field goes by OpenAPI v3, and by a CRD among the manifests for what will hold afterwards. It checks
//     names and not types, and nothing inside a CRD's own schemas.
//   - stored-version-dropped learns which versions clients use from the managedFields of the CRD's objects. It cannot
//     see a client that only reads.
//   - Those four leave out what no sync applies: kustomize's own files, a chart's tests and hooks of the type Skip.
//
// A kind that works again keeps its finding's name. The finding is a warning while Argo CD does not watch the kind,
// and then info for some minutes.
package diagnose
