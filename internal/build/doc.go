// Package build turns CRDs and OpenAPI v3 documents into what Breakwater serves.
// All clusters share one [Pool], so equal inputs are built and held once, and
// the builds of the whole process stay inside one memory budget.
//
// A result is stored under the hash of its input, and dropped when the last cluster stops using it. Builds wait in
// three queues, by the memory that they are estimated to need. Small builds may use 32 MiB together and medium ones
// 96 MiB. A larger one runs alone in its queue.
package build
