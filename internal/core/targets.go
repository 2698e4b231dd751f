package core

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/source"
)

const (
	v2Path, v3Root, corePath = "/openapi/v2", "/openapi/v3", "api/v1"
	jsonType, v2Protobuf     = "application/json", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
	// builtInTitle is the title of the documents that the API server itself serves.
	builtInTitle = "Kubernetes"
)

// serverPaths are the v3 documents of the API server itself that name no group. A backend can
// put any path in the index, so only these, and those of groups in discovery, are ever fetched unasked.
func serverPaths() []string {
	return []string{"api", "apis", "version", "logs", ".well-known/openid-configuration", "openid/v1/jwks"}
}

// target says what the API server has for one path in the v3 index.
type target struct {
	path string
	// gv is empty for a path such as "version" or "apis/apps".
	gv     schema.GroupVersion
	origin source.Origin
	// hash is in the API server's index. It is empty if the index does not list the path.
	hash  string
	kinds map[string]string
	down  bool
	// contested says that a CRD claims gv too, so the API server answers with either's document.
	contested bool
}

// essential reports whether t is a built-in API. No backend answers for it, and no
// document goes out without it: an open schema would make clients compute wrong patches.
func (t target) essential() bool { return t.origin == source.BuiltIn && !t.gv.Empty() }

// targetsOf lists the sources, other than CRDs, that the v2 document should have.
func targetsOf(o *observed) map[string]target {
	hashes, targets := o.index.value.hashes, map[string]target{}
	groupOrigins := map[string]source.Origin{}
	for gv, version := range o.catalog.value.Versions {
		t := target{gv: gv, origin: o.origins.Of(gv), kinds: version.Kinds, down: version.Stale}
		if t.origin == source.CRD {
			continue
		}
		if t.path = pathOf(gv); t.path == corePath {
			t.kinds = nil // As snapshots have it.
		}
		if t.hash = hashes[t.path]; t.hash == "" && len(t.kinds) == 0 && !t.down {
			continue
		}
		targets[t.path] = t
		if gv.Group != "" && groupOrigins["apis/"+gv.Group] != source.BuiltIn {
			groupOrigins["apis/"+gv.Group] = t.origin
		}
	}
	for _, s := range o.crds.rows {
		if groupOrigins["apis/"+s.summary.Spec.Group] == "" || o.origins.Limited {
			continue
		}
		for _, version := range s.summary.Spec.Versions {
			if t := targets["apis/"+s.summary.Spec.Group+"/"+version.Name]; t.origin == source.Aggregated {
				t.contested = true
				targets[t.path] = t
			}
		}
	}
	for _, path := range serverPaths() {
		groupOrigins[path] = source.BuiltIn
	}
	for path, origin := range groupOrigins {
		// Any backend may list these too, and the index then alternates. The server's own change only with its release.
		if hashes[path] != "" {
			targets[path] = target{path: path, origin: origin, hash: hashes[corePath]}
		}
	}
	return targets
}

func pathOf(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return corePath
	}
	return "apis/" + gv.String()
}

// retarget asks for a fetch of each source for which the API server may have another document than is held.
func (o *observed) retarget(targets map[string]target, now timestamp) {
	for path, s := range o.groups.rows {
		if t, wanted := targets[path]; !wanted || t.origin != s.target.origin {
			o.groups.delete(path)
			o.revision++
		}
	}
	o.followsIndex = false
	for path, t := range targets {
		o.followsIndex = o.followsIndex || t.origin == source.Aggregated
		known := o.groups.rows[path]
		if known != nil && known.target.down == t.down && (t.down || !known.differsFrom(t)) {
			continue
		}
		if known == nil && t.hash == "" {
			o.index.want(now)
		}
		o.groups.update(path, func(s *groupSource) {
			if s.target = t; !t.down {
				s.want(now)
				// A new hash cuts a long pause short, and a flapping one still costs the backend at most a request a second.
				if soon := s.started.at.Add(time.Second); soon.Before(s.retryAt) {
					s.retryAt = soon
				}
			}
		})
		if known == nil || known.fragment == nil || t.contested {
			o.revision++ // Its open schema, or which CRDs it shadows, depends on its kinds.
		}
	}
}

func (s *groupSource) differsFrom(t target) bool {
	held := t.hash == "" || t.hash == s.target.hash || t.hash == s.ignoredHash || s.document != nil && t.hash == s.document.Hash
	return !held || s.target.contested != t.contested || !maps.Equal(s.target.kinds, t.kinds)
}
