package front

import (
	"net/http"

	"breakwater.dev/breakwater/cache"
)

// documentCost is what sending a document holds: a write buffer or the state of inflating it, and a batch.
const documentCost = 256 << 10

// sendDocument writes a document to a caller whom the API server has allowed to read it.
func sendDocument(w http.ResponseWriter, r *http.Request, document *cache.Document) {
	clientOf(r.Context()).accept()
	release := memoryOf(r.Context()).bodies.hold(w, r, documentCost)
	if release == nil {
		return
	}
	defer release()
	if document.CompressedSize() > minBatched {
		defer batchWrites(r)()
	}
	document.ServeHTTP(w, r)
}
