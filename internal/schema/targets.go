package schema

import (
	"strings"

	kube "k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
)

const corePath = "api/v1"

// target says what upstream has for one path in the v3 index.
type target struct {
	path string
	// gv is empty for a path such as "version" or "apis/apps".
	gv     kube.GroupVersion
	origin source.Origin
	// hash is in upstream's index. It is empty if the index has yet to list the path.
	hash  string
	kinds map[string]string
	down  bool
	// contested says that a CRD claims gv too, so upstream answers with either's document.
	contested bool
}

// essential reports whether t is a built-in API. No backend answers for it, and no
// document goes out without it: an open schema would make clients compute wrong patches.
func (t target) essential() bool { return t.origin == source.BuiltIn && !t.gv.Empty() }

// targets lists the sources that the document should have.
func (g *groupSources) targets(view *discovery.View, index *index) map[string]target {
	core := target{path: corePath, gv: kube.GroupVersion{Version: "v1"}, origin: source.BuiltIn, hash: index.hashes[corePath]}
	targets := map[string]target{corePath: core}
	groupOrigins := map[string]source.Origin{}
	for gv, version := range view.Versions {
		t := target{gv: gv, origin: g.cluster.Origin(gv), kinds: version.Kinds, down: version.Stale}
		if t.origin == source.CRD {
			continue
		}
		t.path = "apis/" + gv.String()
		t.hash = index.hashes[t.path]
		if t.hash == "" && len(t.kinds) == 0 && !t.down {
			continue
		}
		t.contested = t.origin == source.Aggregated && g.cluster.CRDs.Claim(gv)
		targets[t.path] = t
		if groupOrigins[gv.Group] != source.BuiltIn {
			groupOrigins[gv.Group] = t.origin
		}
	}
	for _, path := range index.others {
		// Any backend may list these too, and the index then alternates. The server's own change only with its release.
		t := target{path: path, origin: source.BuiltIn, hash: core.hash}
		if group, grouped := strings.CutPrefix(path, "apis/"); grouped {
			t.origin = groupOrigins[group]
		}
		if t.origin != "" {
			targets[path] = t
		}
	}
	return targets
}
