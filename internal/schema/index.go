package schema

import (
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

const v3Root = "/openapi/v3"

// index is upstream's v3 index.
type index struct {
	digest [sha256.Size]byte
	hashes map[string]string
	// others holds the paths that name no group/version, such as "version" and "apis/apps".
	others []string
}

func (s *Schema) checkIndex(previous *index) (*index, error) {
	body, err := s.fetchJSON(v3Root)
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
		if path != corePath && (!strings.HasPrefix(path, "apis/") || strings.Count(path, "/") == 1) {
			parsed.others = append(parsed.others, path)
		}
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

func (s *Schema) checkVersion(string) (string, error) {
	body, err := s.fetchJSON("/version")
	if err != nil {
		return "", err
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return "", fmt.Errorf("decoding /version: %w", err)
	}
	return info.GitVersion, nil
}

func (s *Schema) fetchJSON(path string) ([]byte, error) {
	response, err := s.cluster.Fetch(s.ctx, cluster.Request{Path: path, Accept: jsonType})
	if err == nil && response.Status != http.StatusOK {
		err = &cluster.StatusError{Path: path, Status: response.Status}
	}
	return response.Body, err
}
