// Package lists follows a failing list from its first error until Argo CD watches the kind again.
//
// One failed list fails Argo CD's whole load of a cluster. A [Tracker] sits in the path of callers' reads, and
// limits the damage to the Applications that have objects of that kind:
//
//  1. A read that fails with a passing error is sent again (retry.go).
//  2. A list that still fails is repeated as the same caller by a [Prober], which gives a [Verdict].
//  3. If Argo CD goes on trying, it is a running controller that has the kind cached, and that is only reported.
//     If it stops, its load has failed, and the kind is withheld from its next one (withhold.go).
//  4. Argo CD reads the objects of a withheld kind one by one. Those reads are refused, so the Application shows
//     the cause and waits. The [Record] makes its deletion wait too.
//  5. When the list works again, Argo CD gets a real CRD event for a second time, which makes it read discovery and
//     list the kind (catchup.go). The kind then leaves the record.
//
// To withhold a kind is to take list and watch off it in discovery. If all its objects are stored in one version
// that needs no conversion, discovery prefers that version instead, and Argo CD goes on seeing them. A client is an
// account and a program, so it outlives a token. Only a client that is Argo CD ever has a kind withheld.
//
// Requests only note what they see (evidence.go). One loop, in tracker.go, starts probes and changes the record.
//
// # What counts as a failed list
//
// The cause does not matter, and the kind may be built in, custom or aggregated. A list looks failed if any page
// fails, or if it gives nothing for 10 s. Lists with a field selector, a resource version other than 0 or a timeout
// under 30 s are ignored, because the caller may be at fault. Watches that keep failing for 10 s count as well.
//
// The repeated list has failed if it gives an error, is cut off, is not a list, never ends, or gives nothing for 30
// s. The Prober also lists one ServiceAccount, to see that the API server itself is well.
//
// # Bounds
//
// A repeated list stops at 2,000 pages, 65 s for a page or 16 MiB for an object. A cluster has at most 4,096 failing
// lists on file, 64 probes under way and 64 clients of Argo CD.
package lists
