package cluster

import (
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// summarize drops all that is large from a CRD.
func summarize(crd *CRD) *CRD {
	summary := *crd
	summary.ManagedFields = nil
	summary.Annotations = maps.Clone(crd.Annotations)
	delete(summary.Annotations, corev1.LastAppliedConfigAnnotation)
	summary.Spec.Versions = slices.Clone(crd.Spec.Versions)
	for i, version := range crd.Spec.Versions {
		metav1.SetMetaDataAnnotation(&summary.ObjectMeta, schemaBytesAnnotation+version.Name, strconv.Itoa(version.Schema.Size()))
		summary.Spec.Versions[i].Schema, summary.Spec.Versions[i].AdditionalPrinterColumns = nil, nil
	}
	return &summary
}

// The sizes ride on the summary, so that they are in the snapshot: after a warm
// restart an unchanged CRD is never fetched. They are never written to a cluster.
const schemaBytesAnnotation = "schema-bytes.breakwater.dev/"

// SchemaBytes returns the size in protobuf of a schema that a summary has dropped.
func SchemaBytes(summary *CRD, version string) int {
	bytes, _ := strconv.Atoi(summary.Annotations[schemaBytesAnnotation+version])
	return bytes
}
