package hotloop

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

const (
	// maxFields bounds what is kept of one version. Fields beyond it still count
	// as changes, but cannot be named.
	maxFields = 1000
	// maxDepth is where a subtree becomes one field.
	maxDepth = 8
	// maxName bounds the name of a field or a manager.
	maxName = 200
)

// snapshot is what is remembered of one version of an object: no values, only hashes.
type snapshot struct {
	// content covers all but the status.
	content, status uint64
	// values maps the hash of a field's path to the hash of its value.
	values map[uint64]uint64

	// The rest comes from managedFields. written holds the Unix time of each manager's last write.
	written map[string]int64
	// lastWrites tells a manager's writes to the status from its others.
	lastWrites map[writer]lastWrite
	// ownedFields holds the hash of each ownedField.
	ownedFields map[uint64]struct{}
}

type ownedField struct{ manager, field string }

type writer struct {
	manager string
	status  bool
}

// lastWrite is a writer's entry in managedFields. An apply moves its time if and only if it changes something.
type lastWrite struct {
	time    int64
	applied bool
}

// version is a snapshot and the names behind its hashes, which are dropped once
// it has been compared with the version before.
type version struct {
	snapshot
	seed   maphash.Seed
	fields []string
	owned  []ownedField
}

// difference is what happened between two versions.
type difference struct {
	managers, fields []string
	// rivals are the managers that took a field from another, or lost one.
	rivals []string
}

func newVersion(seed maphash.Seed, object runtime.Object, managed []metav1.ManagedFieldsEntry) (*version, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	v := newOwnedVersion(seed, managed)
	v.values = map[uint64]uint64{}
	// The status comes last, so that a long one cannot crowd out the other names.
	for _, key := range slices.Sorted(maps.Keys(content)) {
		if key != "status" {
			v.content += v.walk("."+key, content[key], 1)
		}
	}
	v.status = v.walk(".status", content["status"], 1)
	return v, nil
}

// newOwnedVersion makes a version of which only the managedFields are known.
func newOwnedVersion(seed maphash.Seed, managed []metav1.ManagedFieldsEntry) *version {
	v := &version{seed: seed}
	v.written, v.lastWrites, v.ownedFields = map[string]int64{}, map[writer]lastWrite{}, map[uint64]struct{}{}
	for _, entry := range managed[:min(len(managed), maxNames)] {
		manager := shorten(entry.Manager)
		var written int64
		if entry.Time != nil {
			written = entry.Time.Unix()
		}
		v.written[manager] = max(v.written[manager], written)
		if key := (writer{manager, entry.Subresource == "status"}); written >= v.lastWrites[key].time {
			v.lastWrites[key] = lastWrite{written, entry.Operation == metav1.ManagedFieldsOperationApply}
		}
		var fields fieldpath.Set
		if entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
			continue
		}
		fields.Leaves().Iterate(func(path fieldpath.Path) {
			if len(v.owned) < maxFields {
				owned := ownedField{manager, path.String()}
				v.owned = append(v.owned, owned)
				v.ownedFields[maphash.Comparable(seed, owned)] = struct{}{}
			}
		})
	}
	return v
}

// walk records the fields under path, in the notation of server-side apply's
// conflict messages, and returns their joint hash.
func (v *version) walk(path string, value any, depth int) uint64 {
	if isBookkeeping(path) {
		return 0
	}
	var sum uint64
	if depth < maxDepth && !strings.HasSuffix(path, ".openAPIV3Schema") {
		if children := childrenOf(value); len(children) > 0 {
			for _, step := range slices.Sorted(maps.Keys(children)) {
				sum += v.walk(path+step, children[step], depth+1)
			}
			return sum
		}
	}
	sum = maphash.Comparable(v.seed, [2]uint64{maphash.String(v.seed, path), hashValue(v.seed, value)})
	if len(v.fields) < maxFields {
		v.fields = append(v.fields, path)
		v.values[maphash.String(v.seed, path)] = sum
	}
	return sum
}

// isBookkeeping reports whether a field changes as a result of writes, whatever they say.
func isBookkeeping(path string) bool {
	switch path {
	case ".apiVersion", ".kind", ".metadata.resourceVersion", ".metadata.generation", ".metadata.managedFields",
		".metadata.annotations.deployment.kubernetes.io/revision", ".metadata.annotations.deprecated.daemonset.template.generation":
		return true
	}
	return false
}

// childrenOf splits a map, or a list of named items, by the path step to each part.
func childrenOf(value any) map[string]any {
	children := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			children["."+key] = child
		}
	case []any:
		for _, item := range value {
			fields, _ := item.(map[string]any)
			key := "name"
			if fields[key] == nil {
				key = "type"
			}
			if name, ok := fields[key].(string); ok {
				children[fmt.Sprintf("[%s=%q]", key, name)] = item
			}
		}
		if len(children) != len(value) {
			return nil
		}
	}
	return children
}

func hashValue(seed maphash.Seed, value any) uint64 {
	var sum uint64
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			sum += maphash.Comparable(seed, [2]uint64{maphash.String(seed, key), hashValue(seed, child)})
		}
	case []any:
		for _, item := range value {
			sum = maphash.Comparable(seed, [2]uint64{sum, hashValue(seed, item)})
		}
	case string:
		sum = maphash.String(seed, value)
	default:
		sum = maphash.String(seed, fmt.Sprint(value))
	}
	return sum
}

// since compares v with an earlier version. A field that v lacks is not named,
// but in a loop it soon comes back.
func (v *version) since(before snapshot) difference {
	var diff difference
	for manager, written := range v.written {
		if earlier, known := before.written[manager]; !known || written > earlier {
			diff.managers = append(diff.managers, manager)
		}
	}
	for _, owned := range v.owned {
		if _, had := before.ownedFields[maphash.Comparable(v.seed, owned)]; had {
			continue
		}
		diff.managers = append(diff.managers, owned.manager)
		for manager := range before.written {
			lost := maphash.Comparable(v.seed, ownedField{manager, owned.field})
			_, had := before.ownedFields[lost]
			if _, has := v.ownedFields[lost]; had && !has {
				diff.managers = append(diff.managers, manager)
				diff.rivals = append(diff.rivals, owned.manager, manager)
				diff.fields = append(diff.fields, owned.field)
			}
		}
	}
	// A field that changes hands is the one fought over; others may only follow it.
	if len(diff.fields) == 0 && before.values != nil {
		for _, field := range v.fields {
			if key := maphash.String(v.seed, field); before.values[key] != v.values[key] {
				diff.fields = append(diff.fields, field)
			}
		}
	}
	return diff
}

func shorten(name string) string {
	if len(name) <= maxName {
		return strings.Clone(name)
	}
	return strings.ToValidUTF8(name[:maxName], "") + "…"
}
