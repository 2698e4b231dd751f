package upstream

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/lists"
)

// The tracker of lists is made before the core, which asks it what to withhold. So it reaches the core through these.

func (u *instance) Catalog() *discovery.Catalog                 { return u.core.Catalog() }
func (u *instance) MayBeAggregated(gv schema.GroupVersion) bool { return u.core.MayBeAggregated(gv) }

func (u *instance) record() lists.Record {
	if !u.WithholdUnlistable {
		return nil
	}
	return u.Record
}
