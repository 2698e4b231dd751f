package openapi

import (
	"bytes"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const kindExtension = "x-kubernetes-group-version-kind"

// wireKind is one member of kindExtension.
type wireKind struct {
	Group   string `json:"group"`
	Kind    string `json:"kind"`
	Version string `json:"version"`
}

// kindsOf returns the distinct kinds that a definition claims. Like clients, it ignores a malformed claim.
func kindsOf(definition *spec.Schema) (kinds []schema.GroupVersionKind) {
	var claimed []wireKind
	if err := definition.Extensions.GetObject(kindExtension, &claimed); err != nil {
		return nil
	}
	seen := make(map[wireKind]bool, len(claimed))
	for _, k := range claimed {
		if k.Kind != "" && !seen[k] {
			seen[k] = true
			kinds = append(kinds, schema.GroupVersionKind{Group: k.Group, Version: k.Version, Kind: k.Kind})
		}
	}
	return kinds
}

func toWire(kinds []schema.GroupVersionKind) []wireKind {
	wire := make([]wireKind, len(kinds))
	for i, k := range kinds {
		wire[i] = wireKind{Group: k.Group, Version: k.Version, Kind: k.Kind}
	}
	return wire
}

func setKinds(definition *spec.Schema, kinds []schema.GroupVersionKind) {
	definition.AddExtension(kindExtension, toWire(kinds))
}

// withKinds adds kindExtension as the last member of a JSON object.
func withKinds(object []byte, kinds []schema.GroupVersionKind) []byte {
	if len(kinds) == 0 {
		return object
	}
	list, _ := json.Marshal(toWire(kinds)) // Strings always encode.
	key := jsonKey(kindExtension)
	if string(object) == "{}" {
		key = key[1:]
	}
	return slices.Concat(object[:len(object)-1], key, list, []byte("}"))
}

// withoutKinds undoes withKinds, for an object to which it added at least one kind.
func withoutKinds(object []byte) []byte {
	start := bytes.LastIndex(object, jsonKey(kindExtension)[1:])
	return slices.Concat(bytes.TrimSuffix(object[:start], []byte(",")), []byte("}"))
}
