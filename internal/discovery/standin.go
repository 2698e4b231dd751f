package discovery

import (
	"mime"
	"strings"
)

// StandsInFor reports whether v, which may be nil, holds all that key's document says. Only the aggregated /apis qualifies.
func (v *View) StandsInFor(key Key) bool { return v.standInType(key) != "" }

// StandIn makes key's document from the view, for when the API server cannot give it. It needs [View.StandsInFor].
func (v *View) StandIn(key Key) (*Document, error) {
	// The view's own document is never patched, so its cache is free for this.
	made, contentType := v.document.patches, v.standInType(key)
	if earlier, found := made.Get(contentType); found {
		return earlier.(*Document), nil
	}
	body, err := encode(contentType, v.document.decoded)
	if err != nil {
		return nil, err
	}
	document, err := NewDocument(key, contentType, "", body)
	if err == nil {
		made.Add(contentType, document)
	}
	return document, err
}

// standInType returns the content type that the API server would choose, or "" if that is not the view's form.
func (v *View) standInType(key Key) string {
	if v == nil || !key.ListsAllGroups() {
		return ""
	}
	version := v.document.decoded.GetObjectKind().GroupVersionKind().Version
	for clause := range strings.SplitSeq(key.Accept, ",") {
		mediaType, parameters, err := mime.ParseMediaType(clause)
		if err != nil || parameters["as"] != aggregatedKind {
			break
		}
		if parameters["v"] == version {
			return mediaType + ";g=" + aggregatedGroup + ";v=" + version + ";as=" + aggregatedKind
		}
	}
	return ""
}
