package apiserver

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta/table"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
)

func findingStorage(source Source) rest.Storage {
	type row = *v1alpha1.Finding
	return &storage[v1alpha1.Finding, row]{
		singular: "finding",
		read:     source.Findings,
		list:     func(items []v1alpha1.Finding) runtime.Object { return &v1alpha1.FindingList{Items: items} },
		columns: []column[row]{
			{"Severity", "How urgent the fault is.", false, func(f row) string { return string(f.Severity) }},
			{"Cluster", "The cluster of a fleet that has the fault.", false, func(f row) string { return cmp.Or(f.Cluster, "-") }},
			{"Rule", "The rule that found it.", true, func(f row) string { return f.Rule }},
			{"Age", "How long the fault has been known.", false, func(f row) string { return table.ConvertToHumanReadableDateType(f.CreationTimestamp) }},
			{"Summary", "What is wrong.", false, func(f row) string { return f.Summary }},
		},
	}
}

func apiSourceStorage(source Source) rest.Storage {
	type row = *v1alpha1.APISource
	return &storage[v1alpha1.APISource, row]{
		singular: "apisource",
		read:     source.APISources,
		list:     func(items []v1alpha1.APISource) runtime.Object { return &v1alpha1.APISourceList{Items: items} },
		columns: []column[row]{
			{"Origin", "What defines the group/version.", false, func(s row) string { return string(s.Origin) }},
			{"State", "Whether Breakwater had to step in.", false, func(s row) string { return string(s.State) }},
			{"Size", "Its part of /openapi/v2.", false, func(s row) string { return fmt.Sprintf("%dKi", (s.SizeBytes+1023)/1024) }},
			{"Age", "The time since its schema was built.", false, func(s row) string { return table.ConvertToHumanReadableDateType(s.Updated) }},
			{"Reasons", "Why it is not current.", true, func(s row) string { return strings.Join(s.Reasons, "; ") }},
		},
	}
}
