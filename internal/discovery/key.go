package discovery

import (
	"net/http"
	"slices"
	"strings"

	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"
)

// level is a document's place in the tree.
type level int

const (
	serverVersionLevel level = iota // /version
	rootLevel                       // /api and /apis
	groupLevel                      // /apis/G
	versionLevel                    // /api/v1 and /apis/G/V
)

// Key names one document in one negotiated form.
type Key struct {
	Path, Accept string
	// ClientAddress is set for the legacy /api, which tells each client its nearest server address.
	ClientAddress string

	level level
	core  bool
	// forCatalog says that the document is only read, and never served.
	forCatalog bool
	gv         schema.GroupVersion
}

// KeyOf returns false for a request that the API server should answer itself.
func KeyOf(r *http.Request) (Key, bool) {
	key := Key{Path: r.URL.Path}
	path := strings.TrimSuffix(r.URL.Path, "/")
	segments := strings.Split(path, "/")
	switch {
	case path == "/version":
	case path == "/api":
		key.level, key.core = rootLevel, true
	case path == "/api/v1":
		key.level, key.core, key.gv = versionLevel, true, schema.GroupVersion{Version: "v1"}
	case !strings.HasPrefix(path+"/", "/apis/") || len(segments) > 4:
		return key, false
	default:
		key.level = level(len(segments) - 1)
		segments = append(segments, "", "")
		key.gv = schema.GroupVersion{Group: segments[2], Version: segments[3]}
		if key.level >= groupLevel && validation.IsDNS1123Subdomain(key.gv.Group) != nil ||
			key.level == versionLevel && validation.IsDNS1035Label(key.gv.Version) != nil {
			return key, false
		}
	}
	for name := range r.URL.Query() {
		if name != "timeout" {
			return key, false
		}
	}

	var ok bool
	key.Accept, ok = canonicalAccept(r.Header.Get("Accept"))
	if path == "/api" && !strings.Contains(key.Accept, aggregatedKind) {
		if address := utilnet.GetClientIP(r); address != nil {
			key.ClientAddress = address.String()
		}
	}
	return key, ok
}

// CatalogKeys name the documents behind a [Catalog]. They ask for protobuf, which is the cheapest form at both ends,
// and leave out what only a peer API server serves, since this server has no schema for that.
func CatalogKeys() (apis, core Key) {
	const form = runtime.ContentTypeProtobuf + ";g=" + aggregatedGroup + ";as=" + aggregatedKind + ";v="
	const accept = form + "v2;profile=nopeer," + form + "v2," + form + "v2beta1," + runtime.ContentTypeJSON
	return Key{Path: "/apis", Accept: accept, level: rootLevel, forCatalog: true}, Key{Path: "/api", Accept: accept, level: rootLevel, core: true, forCatalog: true}
}

// GroupVersion returns the group/version of /api/v1 or /apis/G/V, and false for any other document.
func (k Key) GroupVersion() (schema.GroupVersion, bool) { return k.gv, k.level == versionLevel }

// ListsAllGroups reports whether the document is /apis.
func (k Key) ListsAllGroups() bool { return k.level == rootLevel && !k.core }

// Covers reports whether the document says anything about gv.
func (k Key) Covers(gv schema.GroupVersion) bool {
	switch k.level {
	case rootLevel:
		return k.core == (gv.Group == "")
	case groupLevel:
		return k.gv.Group == gv.Group
	}
	return k.level == versionLevel && k.gv == gv
}

// IsUsual reports whether the key is one of the few that real clients use for a path: a
// plain media type, or the aggregated forms of a root in JSON, newest first.
func (k Key) IsUsual() bool {
	if k.ClientAddress != "" {
		return false
	}
	rest := k.Accept
	if k.Path == "/api" || k.Path == "/apis" {
		const form = runtime.ContentTypeJSON + ";g=" + aggregatedGroup + ";v="
		for _, clause := range []string{"v2;as=" + aggregatedKind + ";profile=nopeer", "v2;as=" + aggregatedKind, "v2beta1;as=" + aggregatedKind} {
			rest = strings.TrimPrefix(rest, form+clause+",")
		}
	}
	return !strings.Contains(rest, ";")
}

const (
	aggregatedGroup = "apidiscovery.k8s.io"
	aggregatedKind  = "APIGroupDiscoveryList"
	// client-go sends three clauses.
	maxClauses = 6
)

// canonicalAccept spells an Accept header one way. Upstream still negotiates,
// since what it offers depends on its version. The result is false if the
// outcome might depend on a clause that is not known here.
func canonicalAccept(header string) (string, bool) {
	if header == "" {
		return runtime.ContentTypeJSON, true
	}
	var clauses []string
	for _, clause := range goautoneg.ParseAccept(header) {
		mediaType := clause.Type + "/" + clause.SubType
		if mediaType == "*/*" || mediaType == "application/*" {
			mediaType = runtime.ContentTypeJSON
		}
		if !slices.Contains([]string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}, mediaType) {
			return "", false
		}
		if len(clause.Params) == 0 {
			// Every server offers this, so later clauses do not count.
			return strings.Join(append(clauses, mediaType), ","), true
		}
		parameters, ok := aggregatedParameters(clause.Params)
		if !ok || len(clauses) == maxClauses {
			return "", false
		}
		if !slices.Contains(clauses, mediaType+parameters) {
			clauses = append(clauses, mediaType+parameters)
		}
	}
	return strings.Join(clauses, ","), len(clauses) > 0
}

func aggregatedParameters(given map[string]string) (string, bool) {
	version := given["v"]
	if given["g"] != aggregatedGroup || given["as"] != aggregatedKind || version != "v2" && version != "v2beta1" {
		return "", false
	}
	parameters := ";g=" + aggregatedGroup + ";v=" + version + ";as=" + aggregatedKind
	if given["profile"] == "nopeer" {
		return parameters + ";profile=nopeer", len(given) == 4
	}
	return parameters, len(given) == 3
}
