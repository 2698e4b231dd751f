package core

import (
	"net/http"
	"time"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
)

// discoveryDocument is one discovery document in one form. Its value is nil if the API server has none.
type discoveryDocument struct {
	checked[*discovery.Document]
	// finishedAt is when the last fetch ended, and took is how long that was.
	finishedAt time.Time
	took       time.Duration
	// waiting counts the requests for the next fetch, and expected those for the last one and the next together, when the last one ended.
	waiting, expected int
	// changed is when /apis last came with new content. It is zero for other documents.
	changed timestamp
}

// wantDocument makes room for a new key if it can. If it cannot, the request finds no row and is forwarded.
func (o *observed) wantDocument(key discovery.Key, asked timestamp) {
	if o.documents.rows[key] == nil {
		var empty, unusual int
		var oldest discovery.Key
		for other, d := range o.documents.rows {
			if d.value == nil {
				empty++
			} else if !other.IsUsual() {
				if unusual++; unusual == 1 || o.documents.rows[oldest].wanted.notBefore(d.wanted) {
					oldest = other
				}
			}
		}
		if empty >= maxEmptyDocuments || !key.IsUsual() && unusual+empty >= 2*maxUnusualDocuments {
			return
		}
		if unusual >= maxUnusualDocuments && !o.documents.rows[oldest].running {
			o.documents.delete(oldest)
		}
	}
	o.documents.update(key, func(d *discoveryDocument) { d.want(asked); d.waiting++ })
}

func (o *observed) documentFetched(key discovery.Key, now timestamp, document *discovery.Document, err error) {
	o.documents.update(key, func(d *discoveryDocument) {
		d.finish(now, err, checkPace)
		d.finishedAt, d.took, d.expected = now.at, now.at.Sub(d.started.at), d.expected+d.waiting
		if o.isBackendFailure(key, err) {
			d.retryAt = time.Time{} // The API server is well, and the next caller must see a backend that has recovered.
		}
		if err != nil {
			return
		}
		// The catalog remembers APIs for the day that they are down, so it must learn of one that a caller has seen.
		if key.ListsAllGroups() && document != d.value {
			d.changed = now
			o.catalog.want(now)
		}
		d.value = document
	})
}

// isBackendFailure reports whether err is an aggregated API's failure to give its own /apis/G/V.
func (f *facts) isBackendFailure(key discovery.Key, err error) bool {
	return f.isBackendDocument(key) && cluster.StatusOf(err) >= http.StatusInternalServerError
}

func (f *facts) isBackendDocument(key discovery.Key) bool {
	gv, named := key.GroupVersion()
	return named && f.originOf(gv) == source.Aggregated
}

func (o *observed) catalogChecked(now timestamp, catalog *discovery.Catalog, err error) {
	if o.catalog.finish(now, err, checkPace); err != nil || catalog == o.catalog.value {
		return
	}
	o.catalog.value, o.restoredCatalog, o.targetsOutdated = catalog, nil, true
	for key, d := range o.documents.rows {
		if d.value != nil && !d.running && !d.pending() && o.catalog.confirmed.notBefore(d.confirmed) && !catalog.Has(key) {
			o.documents.delete(key)
		}
	}
	o.forgetGoneCRDGroups(now)
}
