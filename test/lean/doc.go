// Package lean tests that clients get the same results from the lean OpenAPI v2 document as from the full one.
//
// It loads both forms with Kubernetes' client libraries, and compares the type of every field of every kind. It then
// generates objects, edits and mistakes. For those it compares validation errors, strategic merge patches, the choice
// of patch type, structured-merge and server-side diffs, and extracted managed fields. It also syncs an application
// with Argo CD's engine in each form.
//
// It runs on the built-in kinds and on generated CRDs. The flag -crds adds folders of other CRDs, separated by
// commas.
package lean
