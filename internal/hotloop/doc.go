// Package hotloop finds objects that are rewritten without end, and names the
// field managers and the fields involved.
//
// A [Detector] learns from two sides. Watch events show every change to webhook
// configurations, CRDs and APIServices, whoever made it; those objects are so
// costly to change that any sustained rate is a loop. Forwarded writes show
// objects of any kind, where a high rate can be honest work, so a caller loops
// only if it keeps restoring content that it wrote before, or keeps taking
// fields from another manager.
//
// An object costs a small counter until it has changed three times in quick
// succession. Only then is its content examined, a few times a second at most,
// and only hashes and field names are kept.
//
// [Churn] finds CRDs that change every few seconds, which is too slow for a loop.
package hotloop
