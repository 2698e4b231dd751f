// Package lists finds out whether a caller can list a resource to its last page.
//
// An [Observer] reads the outcome of the lists that pass through the front, and reports those that look failed.
// That is only a suspicion. A [Prober] then repeats the list as the same caller, and gives the [Verdict].
// The package keeps no state: package core decides when to repeat a list and what to withhold.
//
// The cause does not matter, and the kind may be built in, custom or aggregated. A list looks failed if any page
// fails, or if it gives nothing for 10 s. Lists with a selector, a resource version other than 0 or a timeout under
// 30 s are ignored, because the caller may be at fault.
//
// The repeated list has failed if it gives an error, is cut off, is not a list, never ends, or gives nothing for 30
// s. A slow list is cleared if the caller's own list ends after all. The Prober also lists one ServiceAccount, to see
// that the API server itself is well.
//
// A repeated list stops at 2,000 pages, 65 s for a page or 16 MiB for an object. The whole process holds at most 8
// MiB of aggregated APIs' lists for inspection, and passes the rest on without it.
package lists
