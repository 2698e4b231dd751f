// Package robustness runs agents against two replicas while seeded faults come and go, records what
// they saw, and checks that record against Breakwater's promises afterwards.
//
// A plain `go test` runs one round. `make soak` repeats rounds for 30 minutes.
// A seed fixes the choice, order and timing of the faults, though not how the processes interleave:
//
//	go test ./test/robustness -v -timeout 0 -args -seed 7 -soak 10m
package robustness
