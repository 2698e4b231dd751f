package fleet

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

var errNoSource = errors.New("no source names this address")

// proof is what a source's clients show in each request. It grants nothing: the API server checks the credentials.
type proof struct {
	// authorization is a hash of that header, and certificate is the client certificate's fingerprint.
	authorization, certificate [sha256.Size]byte
}

func proofOf(authorization string, certificate [sha256.Size]byte) proof {
	p := proof{certificate: certificate}
	if authorization != "" {
		p.authorization = sha256.Sum256([]byte(authorization))
	}
	return p
}

// ownerOf returns the source that a request was made from, or nil if the request does not show that. The
// candidates are those whose address holds its path, and tunnelUser is the user in the client's proxyUrl.
func ownerOf(r *http.Request, tunnelUser string, candidates []*spec) *spec {
	shown, none := proofOf(r.Header.Get("Authorization"), fingerprintOf(r)), [sha256.Size]byte{}
	for _, owns := range []func(*spec) bool{
		func(s *spec) bool { return shown.certificate != none && s.proof.certificate == shown.certificate },
		func(s *spec) bool { return shown.authorization != none && s.proof.authorization == shown.authorization },
		// No Secret can claim another's name, whatever its own proxyUrl says.
		func(s *spec) bool { return s.source.Kind == kindSecret && s.source.Name == tunnelUser },
	} {
		if owners := filter(candidates, owns); len(owners) > 0 {
			return innermost(prefer(prefer(owners, (*spec).served), func(s *spec) bool { return s.reachesUs }))
		}
	}
	return nil
}

// choose returns the source by whose route a request travels. If that cannot be told, it refuses
// rather than guess, since a wrong guess could hand one Secret's token to the writer of another.
func choose(r *http.Request, tunnelUser string, candidates []*spec) (*spec, error) {
	if len(candidates) == 1 && candidates[0].served() && !candidates[0].route.exposes() && tunnelUser == "" {
		return candidates[0], nil
	}
	pool := prefer(filter(candidates, (*spec).served), func(s *spec) bool { return s.reachesUs })
	switch owner := ownerOf(r, tunnelUser, candidates); {
	case len(pool) == 0, owner != nil && !owner.served():
		return nil, errNoSource
	case owner != nil:
		return owner, nil
	case tunnelUser != "" && pool[0].source.Kind == kindSecret:
		return nil, fmt.Errorf("its proxyUrl names the Secret %.253q, and there is none of that name for this server", tunnelUser)
	}

	// The request is from a Secret whose token only a plugin knows, from a Secret that has just changed, or from no Secret.
	if open := filter(pool, (*spec).open); len(open) > 0 && !slices.ContainsFunc(open, func(s *spec) bool { return s.route.exposes() }) {
		pool = open
	}
	chosen := innermost(prefer(pool, (*spec).open))
	if chosen.route.exposes() {
		// An unserved source has clients too, and they must not be exposed either.
		pool = append(pool, filter(candidates, func(s *spec) bool { return s.reachesUs })...)
	}
	if slices.ContainsFunc(pool, func(s *spec) bool { return chosen.differenceFrom(s) != "" }) {
		return nil, errors.New(`several sources name this server by different routes, and the request does not show which is its own; "breakwater connect argocd" makes it show that`)
	}
	anonymous := r.Header.Get("Authorization") == "" && r.Header.Get("Sec-Websocket-Protocol") == ""
	if chosen.route.proxy != "" && !chosen.open() && !anonymous {
		return nil, errors.New("the Secret for this server has a proxy of its own, which carries only requests with that Secret's credentials")
	}
	return chosen, nil
}

// innermost returns the source with the longest path, or the first of several. A path
// inside another source's API does not count, or it could draw requests away from the guards.
func innermost(sources []*spec) *spec {
	var best *spec
	for _, s := range sources {
		inside := slices.ContainsFunc(sources, func(other *spec) bool { return other.address.hasInAPI(s.address) })
		if !inside && (best == nil || len(s.address.prefix) > len(best.address.prefix)) {
			best = s
		}
	}
	return best
}

func filter(sources []*spec, keep func(*spec) bool) []*spec {
	return slices.DeleteFunc(slices.Clone(sources), func(s *spec) bool { return !keep(s) })
}

// prefer is filter, unless that would leave nothing.
func prefer(sources []*spec, keep func(*spec) bool) []*spec {
	if kept := filter(sources, keep); len(kept) > 0 {
		return kept
	}
	return sources
}
