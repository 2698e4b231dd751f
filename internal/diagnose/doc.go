// Package diagnose names the faults that cost GitOps agents a cluster.
//
// It is pure: a [Rule] reads a [State] and returns findings, with no clock,
// file or network of its own. That lets one set of rules serve three callers,
// each with its own way to fill the State:
//
//   - survey reads a cluster once with the user's credentials, for doctor;
//   - manifest reads rendered files, for doctor -f and doctor drift;
//   - monitor follows the watches of a running server.
//
// A State also records how much of each [Input] was read. A rule whose input is
// missing is reported as not checked, so an empty State never looks healthy.
package diagnose
