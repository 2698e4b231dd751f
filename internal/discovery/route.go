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
	// plainLevel documents are never patched: /version, /api and /api/v1.
	plainLevel   level = iota
	rootLevel          // /apis
	groupLevel         // /apis/G
	versionLevel       // /apis/G/V
)

// documentKey names one document in one negotiated form.
type documentKey struct {
	path   string
	level  level
	gv     schema.GroupVersion
	accept string
	// clientAddress is set for the legacy /api, which tells each client its nearest server address.
	clientAddress string
}

// keyOf returns false for a request that upstream should answer itself.
func keyOf(r *http.Request) (documentKey, bool) {
	key := documentKey{path: r.URL.Path}
	path := strings.TrimSuffix(r.URL.Path, "/")
	segments := strings.Split(path, "/")
	switch {
	case path == "/version", path == "/api", path == "/api/v1":
	case !strings.HasPrefix(path+"/", "/apis/") || len(segments) > 4:
		return key, false
	default:
		key.level = level(len(segments) - 1)
		segments = append(segments, "", "")
		key.gv = schema.GroupVersion{Group: segments[2], Version: segments[3]}
	}
	if key.level >= groupLevel && validation.IsDNS1123Subdomain(key.gv.Group) != nil ||
		key.level == versionLevel && validation.IsDNS1035Label(key.gv.Version) != nil {
		return key, false
	}
	for name := range r.URL.Query() {
		if name != "timeout" {
			return key, false
		}
	}

	var ok bool
	key.accept, ok = canonicalAccept(r.Header.Get("Accept"))
	if path == "/api" && !strings.Contains(key.accept, aggregatedKind) {
		if address := utilnet.GetClientIP(r); address != nil {
			key.clientAddress = address.String()
		}
	}
	return key, ok
}

// isUsual reports whether the key is one of the few that real clients use for a path: a
// plain media type, or the aggregated forms of a root in JSON, newest first.
func (k documentKey) isUsual() bool {
	if k.clientAddress != "" {
		return false
	}
	rest := k.accept
	if k.path == "/api" || k.path == "/apis" {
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
