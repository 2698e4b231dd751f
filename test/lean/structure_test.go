package lean

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	models "k8s.io/kube-openapi/pkg/util/proto"
	smd "sigs.k8s.io/structured-merge-diff/v6/schema"
)

// A comparer walks what the libraries have made of the two forms, following references. It reaches the fields that no generated object has.
type comparer struct {
	full, lean *smd.Schema
	models     map[[2]models.Schema]bool
	types      map[[2]smd.Atom]bool
}

func same[T any](what string, full, lean T) error {
	if !reflect.DeepEqual(full, lean) {
		return fmt.Errorf(": %s is %v in the full form and %v in the lean one", what, full, lean)
	}
	return nil
}

// model compares what validation and strategic merge patches use.
func (c *comparer) model(full, lean models.Schema) error {
	for _, name := range []string{"x-kubernetes-patch-strategy", "x-kubernetes-patch-merge-key"} {
		if err := same(name, full.GetExtensions()[name], lean.GetExtensions()[name]); err != nil {
			return err
		}
	}
	full, lean = resolve(full), resolve(lean)
	if err := cmp.Or(same("the type", reflect.TypeOf(full), reflect.TypeOf(lean)), same("the default", full.GetDefault(), lean.GetDefault())); err != nil || c.models[[2]models.Schema{full, lean}] {
		return err
	}
	c.models[[2]models.Schema{full, lean}] = true
	switch full := full.(type) {
	case *models.Primitive:
		return cmp.Or(same("the type", full.Type, lean.(*models.Primitive).Type), same("the format", full.Format, lean.(*models.Primitive).Format))
	case *models.Array:
		return c.model(full.SubType, lean.(*models.Array).SubType)
	case *models.Map:
		return c.model(full.SubType, lean.(*models.Map).SubType)
	case *models.Kind:
		lean := lean.(*models.Kind)
		if err := cmp.Or(same("the list of fields", full.FieldOrder, lean.FieldOrder), same("required", full.RequiredFields, lean.RequiredFields)); err != nil {
			return err
		}
		for name, field := range full.Fields {
			if err := c.model(field, lean.Fields[name]); err != nil {
				return fmt.Errorf(".%s%w", name, err)
			}
		}
	}
	return nil
}

// typeRef compares what structured merge uses.
func (c *comparer) typeRef(fullRef, leanRef smd.TypeRef) error {
	full, _ := c.full.Resolve(fullRef)
	lean, _ := c.lean.Resolve(leanRef)
	if c.types[[2]smd.Atom{full, lean}] {
		return nil
	}
	c.types[[2]smd.Atom{full, lean}] = true
	err := cmp.Or(same("the scalar", full.Scalar, lean.Scalar), same("being a list", full.List != nil, lean.List != nil), same("being a map", full.Map != nil, lean.Map != nil))
	if err == nil && full.List != nil {
		err = cmp.Or(same("the list type", full.List.ElementRelationship, lean.List.ElementRelationship),
			same("the keys", full.Keys, lean.Keys), c.typeRef(full.List.ElementType, lean.List.ElementType))
	}
	if err != nil || full.Map == nil {
		return err
	}
	for _, field := range full.Fields {
		at := slices.IndexFunc(lean.Fields, func(other smd.StructField) bool { return other.Name == field.Name })
		if at < 0 {
			return fmt.Errorf(".%s is missing", field.Name)
		}
		if err := c.typeRef(field.Type, lean.Fields[at].Type); err != nil {
			return fmt.Errorf(".%s%w", field.Name, err)
		}
	}
	return cmp.Or(same("the map type", full.Map.ElementRelationship, lean.Map.ElementRelationship),
		same("the unions", full.Unions, lean.Unions), c.typeRef(full.Map.ElementType, lean.Map.ElementType))
}
