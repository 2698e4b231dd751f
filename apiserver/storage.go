package apiserver

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
)

// object is a pointer to an API type T.
type object[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

// storage is a read-only, cluster-scoped resource whose objects live in memory.
type storage[T any, P object[T]] struct {
	singular string
	read     func() ([]T, error)
	list     func([]T) runtime.Object
	columns  []column[P]
}

func (s *storage[T, P]) New() runtime.Object     { return P(new(T)) }
func (s *storage[T, P]) NewList() runtime.Object { return s.list(nil) }
func (s *storage[T, P]) NamespaceScoped() bool   { return false }
func (s *storage[T, P]) GetSingularName() string { return s.singular }
func (s *storage[T, P]) Destroy()                {}

func (s *storage[T, P]) selected(keep func(P) bool) ([]T, error) {
	all, err := s.read()
	if err != nil {
		return nil, apierrors.NewServiceUnavailable(err.Error())
	}
	kept := []T{}
	for i := range all {
		if keep(&all[i]) {
			kept = append(kept, all[i])
		}
	}
	return kept, nil
}

func (s *storage[T, P]) Get(_ context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	items, err := s.selected(func(item P) bool { return item.GetName() == name })
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, apierrors.NewNotFound(v1alpha1.GroupVersion().WithResource(s.singular+"s").GroupResource(), name)
	}
	return P(&items[0]), nil
}

// List ignores a limit, as the API conventions allow: the lists are short.
func (s *storage[T, P]) List(_ context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	items, err := s.selected(func(item P) bool {
		return (options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set(item.GetLabels()))) &&
			(options.FieldSelector == nil || options.FieldSelector.Matches(fields.Set{"metadata.name": item.GetName()}))
	})
	if err != nil {
		return nil, err
	}
	return s.list(items), nil
}

// column is one column of kubectl get. A wide one shows only with -o wide.
type column[P any] struct {
	name, description string
	wide              bool
	cell              func(P) string
}

func (s *storage[T, P]) ConvertToTable(_ context.Context, from, options runtime.Object) (*metav1.Table, error) {
	table := &metav1.Table{Rows: []metav1.TableRow{}}
	if tableOptions, ok := options.(*metav1.TableOptions); !ok || tableOptions == nil || !tableOptions.NoHeaders {
		table.ColumnDefinitions = []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name", Description: "The object's name."}}
		for _, c := range s.columns {
			definition := metav1.TableColumnDefinition{Name: c.name, Type: "string", Description: c.description}
			if c.wide {
				definition.Priority = 1
			}
			table.ColumnDefinitions = append(table.ColumnDefinitions, definition)
		}
	}
	addRow := func(from runtime.Object) error {
		item, ok := from.(P)
		if !ok {
			return fmt.Errorf("%T is not a %s", from, s.singular)
		}
		row := metav1.TableRow{Object: runtime.RawExtension{Object: item}}
		row.Cells = append(row.Cells, item.GetName())
		for _, c := range s.columns {
			row.Cells = append(row.Cells, c.cell(item))
		}
		table.Rows = append(table.Rows, row)
		return nil
	}
	if meta.IsListType(from) {
		return table, meta.EachListItem(from, addRow)
	}
	return table, addRow(from)
}
