package core

import (
	"time"

	"breakwater.dev/breakwater/internal/reply"
)

// How long a request waits. [reply.Patience] is the usual wait for a check.
const (
	// Breakwater's own document gets a head start before the API server is asked too. A cold one is enough for schemas that another
	// cluster has built. A ready cluster's is long, because v2 costs the API server the most just after a CRD has changed.
	coldHeadStart, restoredHeadStart, readyHeadStart = 200 * time.Millisecond, reply.Patience, 4 * reply.Patience
	// Busy clients ask again as soon as they are answered. The next check of discovery waits so long for
	// them at most, and no longer than a check takes, so that all share one check and not two.
	longestGathering = 2 * time.Millisecond
	// standInPatience is the wait for a slow API server when the last good document is known to lack
	// a kind. Discovery is then made from the catalog, which may lack the newest too.
	standInPatience = 10 * time.Second
	// indexPatience is short because the API server locks its v3 index while it rebuilds a CRD group, which is just when agents ask for v2.
	indexPatience = 250 * time.Millisecond
	// watchLag is how long a CRD that discovery lists may take to arrive by the watch before the CRDs are listed.
	watchLag = 250 * time.Millisecond
	// The first v2 has no earlier schema to serve meanwhile, so it lets a backend's fetch run out.
	// A limited account must fetch hundreds of CRD groups in that time.
	firstPatience, limitedFirstPatience = backendTimeout + reply.Patience, 30 * time.Second
	// v3Lag is how long after a CRD's change the API server's v3 may still lack it. It is a second on an idle server.
	v3Lag = 20 * time.Second
)

// How often Breakwater asks, and how long it lets a fetch run.
const (
	defaultPoll, v3PollInterval = 5 * time.Second, 100 * time.Millisecond
	// Fetches that no request is waiting for are limited to this rate. The burst lets a cold start run at full speed.
	fetchesPerSecond, fetchBurst = 50, 300
	// secondTryPause lies between two requests for a backend's discovery.
	secondTryPause = 100 * time.Millisecond
	// longestRetryAfter bounds the pause that the API server can ask for.
	longestRetryAfter = time.Minute
	// backendTimeout is short because the API server holds a lock while it waits for a
	// backend's document, and all of its /openapi/v3 stalls meanwhile, for every client.
	backendTimeout, relistTimeout = 3 * time.Second, 10 * time.Second
	// maxAttempts bounds the fetches of a path for which the API server picks one of two documents at random. A repeat costs a 304.
	maxAttempts = 32
)

// retryPace is the first and the longest pause after a failure.
type retryPace struct{ first, longest time.Duration }

var (
	// checkPace is quick because a document is stale for that long after the API server has recovered.
	checkPace   = retryPace{50 * time.Millisecond, 2 * time.Second}
	builtInPace = retryPace{100 * time.Millisecond, 3 * time.Second}
	backendPace = retryPace{time.Second, 40 * time.Second}
)

// What one cluster may hold, and for how long.
const (
	// These bound the schemas that are in memory: CRDs and v3 documents on their way to being built,
	// groups whose v3 is being built from their CRDs, and v3 documents that are fetched for a race.
	maxWholeCRDs, maxGroupFetches, maxCRDDocumentBuilds, maxUpstreamV3 = 4, 6, 2, 4
	// A caller can make up forms of discovery, and paths that have no document. Beyond these bounds its request is forwarded.
	maxUnusualDocuments, maxEmptyDocuments = 64, 1024
	// A larger source is left out of the snapshot, since saving it would take more memory than building it again.
	maxStoredGroup = 10 << 20
	// maxRequestEvents bounds the requests that the loop has yet to see. More are forwarded.
	maxRequestEvents = 16384
	// emptyDocumentLife lets the requests that wait for a path with no document read its outcome.
	emptyDocumentLife = 5 * time.Second
	// recentFor is how long a fault that only a request brings to light is reported, and durationLife how long the duration of that request.
	recentFor, durationLife = time.Minute, 10 * time.Minute
)
