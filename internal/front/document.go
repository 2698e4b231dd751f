package front

import (
	"net/http"

	"breakwater.dev/breakwater/cache"
)

// documentBufferCost is what sending a document holds: a write buffer or the state of inflating it, and a batch.
const documentBufferCost = 256 << 10

// sendDocument writes a document, and charges the client for its buffer until the last byte is sent.
func sendDocument(w http.ResponseWriter, r *http.Request, document *cache.Document) {
	client := clientRequestOf(r)
	if client != nil && !client.grow(documentBufferCost) {
		w.Header().Del("Expires")
		tooManyRequests().Write(w, r)
		return
	}
	if client != nil && document.CompressedSize() > minBatched {
		defer batchWrites(r)()
	}
	document.ServeHTTP(w, r)
}
