package cluster

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The sizes ride on the summary, so that they are in the snapshot: after a warm
// restart an unchanged CRD is never fetched. They are never written to a cluster.
const schemaBytesAnnotation = "schema-bytes.breakwater.dev/"

func noteSchemaSizes(summary, whole *CRD) {
	for _, version := range whole.Spec.Versions {
		metav1.SetMetaDataAnnotation(&summary.ObjectMeta, schemaBytesAnnotation+version.Name, strconv.Itoa(version.Schema.Size()))
	}
}

// SchemaBytes returns the size in protobuf of a schema that a summary has dropped.
func SchemaBytes(summary *CRD, version string) int {
	bytes, _ := strconv.Atoi(summary.Annotations[schemaBytesAnnotation+version])
	return bytes
}
