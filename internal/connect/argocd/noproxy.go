package argocd

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// NO_PROXY cannot say "all but these". So it gets every wide range that holds no connected cluster,
// which covers most of what is added later, and each address that the controller is known to call.
const (
	wideRanges = "0.0.0.0/0,::/0,10.0.0.0/8,100.64.0.0/10,172.16.0.0/12,192.168.0.0/16,169.254.0.0/16,.svc,.local,.internal,.com,.net,.org,.io,.cn,.us"
	// The controller's defaults, and where Argo CD's own credential plugins get their tokens.
	usualHosts = "argocd-repo-server,argocd-redis,sts.amazonaws.com,googleapis.com,login.microsoftonline.com"
)

var (
	hostAndPort = regexp.MustCompile(`^(?:--?[a-z-]+=)?(?:[a-z]+:/{2,3})?([A-Za-z0-9][A-Za-z0-9._-]*):[0-9]{1,5}/?$`)
	eksRegion   = regexp.MustCompile(`\.([a-z0-9-]+)\.eks\.(amazonaws\.com(?:\.cn)?)`)
)

// addressOf returns what the controller dials for a cluster. own is that for the one in which it runs.
func addressOf(server string, own *url.URL) (*url.URL, error) {
	if server == argocd.InCluster {
		return own, nil
	}
	return url.Parse(server)
}

// noProxyFor returns the NO_PROXY that leaves only the record's servers to the proxy.
func noProxyFor(r *proxyRecord, all []argocd.ManagedCluster, own *url.URL, arguments []string, environment map[string]string) (string, error) {
	var connected []*url.URL
	for _, server := range r.Servers {
		address, err := addressOf(server, own)
		if err != nil || !connect.IsProxied("", address) {
			return "", fmt.Errorf("%s is never used for a loopback address such as %q", proxyVariable, server)
		}
		connected = append(connected, address)
	}
	hiddenBy := func(entry string) int {
		return slices.IndexFunc(connected, func(address *url.URL) bool { return !connect.IsProxied(entry, address) })
	}

	needed := slices.Clone(r.Direct)
	wanted := strings.Split(strings.Join([]string{wideRanges, usualHosts, environment[noProxyVariable], environment[strings.ToLower(noProxyVariable)]}, ","), ",")
	if region := cmp.Or(environment["AWS_REGION"], environment["AWS_DEFAULT_REGION"]); region != "" {
		wanted = append(wanted, "sts."+region+".amazonaws.com")
	}
	for _, cluster := range all {
		if match := eksRegion.FindStringSubmatch(cluster.Server); match != nil {
			wanted = append(wanted, "sts."+match[1]+"."+match[2])
		}
		address, err := addressOf(cluster.Server, own)
		if err == nil && address.Hostname() != "" && !slices.Contains(r.Servers, cluster.Server) {
			needed = append(needed, net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "443")))
		}
	}
	// The repo server, Redis and a collector of traces are all given as HOST:PORT.
	for _, setting := range slices.Concat(arguments, slices.Collect(maps.Values(environment))) {
		for word := range strings.FieldsSeq(setting) {
			if match := hostAndPort.FindStringSubmatch(word); match != nil {
				wanted = append(wanted, match[1])
			}
		}
	}

	for _, entry := range needed {
		if at := hiddenBy(entry); at >= 0 {
			return "", fmt.Errorf("%s cannot tell %q, which is to go direct, from %q: before Argo CD 2.14, clusters that share an address are connected and disconnected together",
				noProxyVariable, entry, connected[at].Redacted())
		}
	}
	for _, entry := range wanted {
		if entry = strings.TrimSpace(entry); entry != "" && hiddenBy(entry) < 0 {
			needed = append(needed, entry)
		}
	}
	return strings.Join(sortedSet(needed), ","), nil
}
