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
//
// A loop has 2 or more changes in each of 4 recent seconds, and its finding clears 10 s after it ends. The Detector
// follows at most 8 callers of one object, and names at most 1,000 of its fields. It has these blind spots:
//
//   - For a kind that is not watched, a rival that bypasses the front is named only if the caller sends whole
//     updates.
//   - A manager that only removes fields leaves no trace in managedFields, and an object without managedFields names
//     no one.
//   - Only server-side apply says whether a write changed anything. So a caller that repeats an update or a patch of
//     no effect, twice a second or more, counts as looping while others keep changing more than the status, or the
//     object behind its scale.
package hotloop
