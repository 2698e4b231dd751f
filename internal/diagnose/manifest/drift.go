package manifest

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
)

// Set is the objects of one render, whole.
type Set struct {
	Contents
	objects []object
}

// Read reads files, folders at any depth, and stdin for the path "-".
func Read(stdin io.Reader, paths ...string) (*Set, error) {
	set := &Set{}
	var err error
	set.Contents, err = walk(stdin, paths, func(o object) error {
		set.objects = append(set.objects, o)
		return nil
	})
	return set, err
}

// distinct drops each object that a later one replaces, as applying them would.
func (s *Set) distinct() []object {
	var objects []object
	position := map[diagnose.Object]int{}
	for _, o := range s.objects {
		if i, seen := position[o.Identity()]; seen && !o.generated {
			objects[i] = o
			continue
		}
		position[o.Identity()] = len(objects)
		objects = append(objects, o)
	}
	return objects
}

// Compare returns the objects that differ between two renders. The order of
// objects and of keys, the format and the comments do not count.
func Compare(first, second *Set) []diagnose.Drift {
	counterparts := map[diagnose.Object][]object{}
	for _, o := range second.distinct() {
		counterparts[o.Identity()] = append(counterparts[o.Identity()], o)
	}
	var drifts []diagnose.Drift
	for _, o := range first.distinct() {
		others := counterparts[o.Identity()]
		if len(others) == 0 {
			drifts = append(drifts, o.drift(nil))
			continue
		}
		counterparts[o.Identity()] = others[1:]
		// An item of a typed list need not spell its type out.
		fields := slices.DeleteFunc(differences("", o.json, others[0].json), func(field string) bool {
			return field == "/kind" || field == "/apiVersion" && o.version == others[0].version
		})
		if len(fields) > 0 {
			drifts = append(drifts, o.drift(fields))
		}
	}
	for _, o := range second.distinct() {
		if slices.ContainsFunc(counterparts[o.Identity()], func(left object) bool { return left.File == o.File }) {
			drifts = append(drifts, o.drift(nil))
		}
	}
	return drifts
}

func (o object) drift(fields []string) diagnose.Drift {
	_, hook := diagnose.SummarizeHook(o.Object, o.annotations)
	return diagnose.Drift{Object: o.Object, Fields: fields, OnlyOnce: fields == nil, Hook: hook}
}

// differences returns the JSON pointers at which two values differ. A missing
// value equals null. Lists of unequal length differ as a whole.
func differences(pointer string, a, b json.RawMessage) []string {
	if bytes.Equal(a, b) {
		return nil
	}
	var pointers []string
	if fieldsA, fieldsB, ok := both[map[string]json.RawMessage](a, b); ok {
		escape := strings.NewReplacer("~", "~0", "/", "~1")
		for _, key := range sets.List(sets.KeySet(fieldsA).Union(sets.KeySet(fieldsB))) {
			pointers = append(pointers, differences(pointer+"/"+escape.Replace(key), fieldsA[key], fieldsB[key])...)
		}
		return pointers
	}
	if itemsA, itemsB, ok := both[[]json.RawMessage](a, b); ok && len(itemsA) == len(itemsB) {
		for i := range itemsA {
			pointers = append(pointers, differences(pointer+"/"+strconv.Itoa(i), itemsA[i], itemsB[i])...)
		}
		return pointers
	}
	// One string or number can be written in several ways.
	if x, y, ok := both[*string](a, b); ok && x != nil && y != nil && *x == *y {
		return nil
	}
	if x, y, ok := both[*float64](a, b); ok && x != nil && y != nil && *x == *y && bytes.ContainsAny(slices.Concat(a, b), ".eE") {
		return nil
	}
	return []string{pointer}
}

func both[T any](a, b json.RawMessage) (x, y T, ok bool) {
	ok = (a == nil || json.Unmarshal(a, &x) == nil) && (b == nil || json.Unmarshal(b, &y) == nil)
	return x, y, ok
}
