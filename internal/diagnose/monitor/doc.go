// Package monitor applies the rules to a running server's view of its cluster,
// and shows the outcome as API objects, metrics and log lines.
//
// It reads caches that are already kept, so a run costs the API server nothing.
// The exceptions are in frozen.go and lookups.go.
//
// The rules run every 2 s. The server's account may not read users' objects, so it sees some faults otherwise than
// doctor:
//
//   - frozen-openapi reads /openapi/v2 only while a CRD is shadowed: once, after new CRDs with a pause that doubles,
//     and hourly.
//   - invalid-openapi reports what the server works around or could not get, as a warning. It misses a defect that is
//     only in an API's v2.
//   - unlistable-resource and conversion-webhook-down learn from forwarded lists, and from endpoints.
//   - forbidden-resource and unwatchable-resource learn from Argo CD's forwarded lists.
//   - slow-discovery knows the time of the last request.
//   - stuck-crd names only the CRD's own finalizers.
//   - webhook-certificate and webhook-unreachable also see failed calls in forwarded writes.
//   - webhook-self-blocking knows only the labels in the Service's selector.
//   - hot-loop and crd-churn watch all the time, and see forwarded writes.
//   - kept-hook sees deletes as they pass.
//
// A finding's age survives a restart if the fault shows again within 15 minutes. It is kept in snapshot.findings in
// the cache folder, as a JSON object of names and times. A new pod has a new folder. There, only
// unavailable-apiservice and stuck-crd keep their age, which the cluster records.
//
// # Remote clusters
//
// A remote cluster's findings have names that start with the cluster's. Their commands have --context=NAME, so that
// none is pasted into the wrong cluster. The monitor adds two watches there, of webhook configurations. It reads the
// Services and namespaces that they name one by one, and then at most one again each minute: one that looks healthy
// after 10 minutes, and any other after one. While nothing changes, the rules run once a minute, and whenever someone
// reads the findings.
//
// A cluster that is not connected has no monitor. With --examine-interval it shows the report of its latest survey,
// whose findings' ages are kept in memory only.
package monitor
