// Package source describes how each group/version is being served. It is what
// the parts that build documents tell the parts that report on them.
package source

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Origin says who serves a group/version.
type Origin string

// The origins.
const (
	BuiltIn    Origin = "builtin"
	CRD        Origin = "crd"
	Aggregated Origin = "aggregated"
)

// State says how Breakwater's account of a group/version differs from upstream's.
type State string

// The states, from least to most altered.
const (
	Current    State = "current"
	Repaired   State = "repaired"
	Remembered State = "remembered"
	Withheld   State = "withheld"
)

// Cause says why Breakwater stepped in.
type Cause string

// The causes.
const (
	// InvalidSchema: the schema was mended, or replaced because clients would refuse it.
	InvalidSchema Cause = "invalid-schema"
	// MissingSchema: the schema could not be fetched, so an earlier or an open one is served.
	MissingSchema Cause = "missing-schema"
	// Shadowed: a CRD claims the group/version of an aggregated API, whose schema is served.
	Shadowed Cause = "shadowed"
	// Unavailable: the aggregated API is down, and its last known kinds are advertised.
	Unavailable Cause = "unavailable"
	// ConversionWebhook: a CRD's conversion webhook is down.
	ConversionWebhook Cause = "conversion-webhook"
	// ListsFail: an aggregated API's lists keep failing or hanging.
	ListsFail Cause = "lists-fail"
)

// Note is one thing that Breakwater did to a group/version.
type Note struct {
	GroupVersion schema.GroupVersion
	// Resource is the plural name, or empty if the note covers the group/version.
	Resource string
	State    State
	Cause    Cause
	// Detail may hold text from the cluster.
	Detail string
}

func (n Note) String() string {
	subject := n.GroupVersion.String()
	if n.Resource != "" {
		subject += " " + n.Resource
	}
	if n.State == Repaired {
		// The fault is still there, for whoever does not go through Breakwater.
		return subject + " has a fault that Breakwater works around: " + n.Detail
	}
	return subject + " is " + string(n.State) + ": " + n.Detail
}

// Status describes one group/version.
type Status struct {
	GroupVersion schema.GroupVersion
	Origin       Origin
	// Bytes is its share of the OpenAPI v2 document, as JSON.
	Bytes int64
	// Updated is when its schema was last built.
	Updated time.Time
	Notes   []Note
	// DiscoveryTook is how long the last request for an aggregated API's /apis/G/V took, or zero if there has been none.
	DiscoveryTook time.Duration
}

// State returns the most altered state among the notes.
func (s Status) State() State {
	for _, state := range []State{Withheld, Remembered, Repaired} {
		for _, note := range s.Notes {
			if note.State == state {
				return state
			}
		}
	}
	return Current
}
