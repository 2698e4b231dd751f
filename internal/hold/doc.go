// Package hold makes Argo CD's Applications wait while one of their kinds is withheld.
//
// The hold is three objects in the cluster that has the Applications: a ValidatingAdmissionPolicy, its binding, and a
// ConfigMap that is the policy's parameter. manifests/chart/files/hold.yaml says what the policy refuses. The API
// server enforces it, so no request ever waits for Breakwater.
//
// The ConfigMap is also how replicas learn of each other's withheld kinds, and how one that restarts learns of its
// own. Its key "record" has them as a JSON array, and "kinds" has the same in the form that the policy reads. It holds
// at most 1,000, and no credential or name of an object.
//
// Without the hold, a [Keeper] has the record in memory. A kind that Applications may own is then withheld only if
// this cluster could have a hold and has no Applications: Argo CD is elsewhere, and "connect" has put the policy there.
package hold
