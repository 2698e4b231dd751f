package lean

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	models "k8s.io/kube-openapi/pkg/util/proto"
)

type object = map[string]any

// generator makes objects of a kind, and edits them. It reads only the full form.
type generator struct {
	*rand.Rand
	// budget is how many more optional values the object may get. Some schemas refer to themselves.
	budget int
}

func resolve(s models.Schema) models.Schema {
	for {
		reference, ok := s.(models.Reference)
		if !ok {
			return s
		}
		s = reference.SubSchema()
	}
}

// keysOf returns the fields that identify the items of a list.
func keysOf(s models.Schema) (keys []string) {
	listed, _ := s.GetExtensions()["x-kubernetes-list-map-keys"].([]any)
	for _, key := range append(slices.Clone(listed), s.GetExtensions()["x-kubernetes-patch-merge-key"]) {
		if name, ok := key.(string); ok {
			keys = append(keys, name)
		}
	}
	return keys
}

// value returns a valid value. Its scalars differ with serial, so that a list's items have distinct keys.
func (g *generator) value(s models.Schema, serial int, keys ...string) any {
	g.budget--
	switch s := resolve(s).(type) {
	case *models.Kind:
		result := object{}
		names := s.Keys()
		g.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			if slices.Contains(keys, name) {
				result[name] = g.value(s.Fields[name], serial)
			} else if s.IsRequired(name) || g.budget > 0 && g.IntN(len(names)) < 4 {
				result[name] = g.value(s.Fields[name], g.IntN(4))
			}
		}
		return result
	case *models.Array:
		result := []any{}
		for _, serial := range g.Perm(4)[:g.count()] {
			result = append(result, g.value(s.SubType, serial, keysOf(s)...))
		}
		return result
	case *models.Map:
		result := object{}
		for _, serial := range g.Perm(4)[:g.count()] {
			result[fmt.Sprint("key", serial)] = g.value(s.SubType, g.IntN(4))
		}
		return result
	case *models.Primitive:
		return object{"string": fmt.Sprint("text", serial), "integer": int64(serial), "number": float64(serial) + 0.5, "boolean": serial%2 == 0}[s.Type]
	default:
		return []any{"anything", int64(serial), object{"free": object{"form": int64(serial)}}, []any{"list"}}[g.IntN(4)]
	}
}

func (g *generator) count() int {
	if g.budget <= 0 {
		return 0
	}
	return 1 + g.IntN(3)
}

// edit returns a valid value that keeps some of old, changes some and drops some.
func (g *generator) edit(s models.Schema, old any, keys ...string) any {
	switch s := resolve(s).(type) {
	case *models.Kind:
		result := g.value(s, 0).(object)
		for _, name := range slices.Sorted(maps.Keys(old.(object))) {
			if value := old.(object)[name]; slices.Contains(keys, name) {
				result[name] = value
			} else if g.IntN(5) > 0 {
				result[name] = g.edit(s.Fields[name], value)
			}
		}
		return result
	case *models.Array:
		result := []any{}
		for _, item := range old.([]any) {
			if g.IntN(4) == 0 {
				continue
			}
			if _, isKind := resolve(s.SubType).(*models.Kind); isKind {
				item = g.edit(s.SubType, item, keysOf(s)...)
			}
			result = append(result, item)
		}
		return append(result, g.value(s.SubType, 4+g.IntN(1000), keysOf(s)...))
	default:
		if g.IntN(2) == 0 {
			return old
		}
		return g.value(s, g.IntN(4))
	}
}

// spoil returns a copy with one fault at a random place: an unknown field, a missing one, or a value of another type.
func (g *generator) spoil(valid object) object {
	spoilt := runtime.DeepCopyJSON(valid)
	var places []object
	var visit func(any)
	visit = func(value any) {
		switch value := value.(type) {
		case object:
			places = append(places, value)
			for _, name := range slices.Sorted(maps.Keys(value)) {
				visit(value[name])
			}
		case []any:
			for _, item := range value {
				visit(item)
			}
		}
	}
	visit(spoilt)
	place := places[g.IntN(len(places))]
	names := append(slices.Sorted(maps.Keys(place)), "unknownField")
	name := names[g.IntN(len(names))]
	switch g.IntN(3) {
	case 0:
		place["unknownField"] = "text"
	case 1:
		delete(place, name)
	default:
		place[name] = []any{"text", true, object{"a": "b"}, []any{int64(1), int64(1)}}[g.IntN(4)]
	}
	return spoilt
}
