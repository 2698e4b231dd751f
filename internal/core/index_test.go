package core

import (
	"path"
	"testing"
)

// A backend writes its own entries in the index, and Breakwater's account fetches them.
func FuzzParseIndex(f *testing.F) {
	f.Add([]byte(`{"paths":{"api/v1":{"serverRelativeURL":"/openapi/v3/api/v1?hash=A"},"version":{},"../../api/v1/secrets":{},"a?b":{},"/a":{}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		parsed, err := parseIndex(body)
		if err != nil {
			return
		}
		for key := range parsed.hashes {
			if full := v3Root + "/" + key; path.Clean(full) != full {
				t.Errorf("the path %q leaves %s", key, v3Root)
			}
		}
	})
}
