package diagnose

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// find returns the first item that matches.
func find[T any](items []T, matches func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i], true
	}
	return item, false
}

// distinct returns the items' texts, sorted and with no repeats.
func distinct[T any](items []T, text func(T) string) []string {
	return sets.List(sets.KeySet(groupBy(items, text)))
}

// groupBy keeps the order of the items within each group.
func groupBy[T any, K comparable](items []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, item := range items {
		groups[key(item)] = append(groups[key(item)], item)
	}
	return groups
}
