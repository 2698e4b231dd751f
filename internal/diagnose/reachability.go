package diagnose

import (
	"fmt"
	"slices"
)

// unreachable says why the API server cannot reach a Service, judging by the
// Service and its endpoints. It is empty if they show nothing wrong.
func (s *State) unreachable(ref ServiceRef) string {
	service, found := s.service(ref)
	switch {
	case !found && s.Coverage.Complete(InputServices):
		return fmt.Sprintf("%s does not exist", ref.object())
	case !found, service.ExternalName != "":
		return ""
	case !slices.Contains(service.Ports, ref.Port):
		return fmt.Sprintf("%s has no port %d", ref.object(), ref.Port)
	case !service.Ready && !service.Object.planned():
		return fmt.Sprintf("%s has no ready endpoints", ref.object())
	}
	return ""
}

// outsideCluster reports whether a target has no endpoints to judge it by.
func (s *State) outsideCluster(target Target) bool {
	if target.Service == nil {
		return true
	}
	service, _ := s.service(*target.Service)
	return service.ExternalName != ""
}

// serviceObject names a Service, with its file if it comes from a manifest.
func (s *State) serviceObject(ref ServiceRef) Object {
	object := ref.object()
	if service, ok := s.service(ref); ok {
		object.File = service.Object.File
	}
	return object
}
