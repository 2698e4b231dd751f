package core

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/kube-openapi/pkg/handler3"

	"breakwater.dev/breakwater/internal/cluster"
)

// index is the API server's v3 index. It is immutable.
type index struct {
	digest [sha256.Size]byte
	hashes map[string]string
}

func (o *observed) indexChecked(now timestamp, current *index, err error) {
	if o.index.finish(now, err, checkPace); err == nil && current != o.index.value {
		if o.index.value != nil && o.index.value.hashes[corePath] != current.hashes[corePath] {
			o.version.want(now) // The API server has been upgraded.
		}
		o.index.value, o.targetsOutdated = current, true
	}
}

func (o *observed) versionChecked(now timestamp, current string, err error) {
	if o.version.finish(now, err, checkPace); err == nil && current != o.version.value {
		o.version.value = current
		o.revision++
	}
}

func (c *Core) fetchIndex(ctx context.Context, previous *index) (*index, error) {
	body, err := c.fetchJSON(ctx, v3Root)
	if err != nil {
		return nil, err
	}
	if previous != nil && previous.digest == sha256.Sum256(body) {
		return previous, nil
	}
	current, err := parseIndex(body)
	if err != nil {
		return nil, err
	}
	if current.hashes[corePath] == "" {
		return nil, fmt.Errorf("the OpenAPI v3 index lacks %s: %w", corePath, cluster.ErrStarting)
	}
	if previous != nil {
		// A server that is starting has an incomplete index.
		catalog := c.served.Load().catalog.value
		for path, hash := range previous.hashes {
			if current.hashes[path] == "" && catalog != nil && catalog.Versions[groupVersionAt(path)].Kinds != nil {
				current.hashes[path], current.digest = hash, [sha256.Size]byte{}
			}
		}
	}
	return current, nil
}

func parseIndex(body []byte) (*index, error) {
	var wire handler3.OpenAPIV3Discovery
	if err := json.Unmarshal(body, &wire); err != nil {
		return nil, fmt.Errorf("decoding the OpenAPI v3 index: %w", err)
	}
	parsed := &index{digest: sha256.Sum256(body), hashes: make(map[string]string, len(wire.Paths))}
	for path, entry := range wire.Paths {
		// A backend writes its own entries. Only the hash is taken from its URL, and only a clean path is fetched.
		location, err := url.Parse(entry.ServerRelativeURL)
		if err != nil || !isCleanPath(path) {
			continue
		}
		parsed.hashes[path] = location.Query().Get("hash")
	}
	return parsed, nil
}

func isCleanPath(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "" || segment == "." || segment == ".." || url.PathEscape(segment) != segment {
			return false
		}
	}
	return true
}

func (c *Core) fetchVersion(ctx context.Context) (string, error) {
	body, err := c.fetchJSON(ctx, "/version")
	if err != nil {
		return "", err
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return "", fmt.Errorf("decoding /version: %w", err)
	}
	return info.GitVersion, nil
}

func (c *Core) fetchJSON(ctx context.Context, path string) ([]byte, error) {
	response, err := c.fetchPastStart(ctx, cluster.Request{Path: path, Accept: jsonType})
	if err == nil && response.Status != http.StatusOK {
		err = &cluster.StatusError{Path: path, Status: response.Status}
	}
	return response.Body, err
}
