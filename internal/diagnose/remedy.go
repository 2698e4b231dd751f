package diagnose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// kubectl writes a command in which every argument stays one word, whatever a
// name in the cluster or a manifest holds.
func (s *State) kubectl(args ...string) string {
	words := []string{"kubectl"}
	for _, arg := range slices.Concat(s.KubectlFlags, args) {
		words = append(words, ShellWord(arg))
	}
	return strings.Join(words, " ")
}

// ShellWord quotes a word for a POSIX shell, if it needs that.
func ShellWord(word string) string {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./=:,"
	if word != "" && strings.Trim(word, safe) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// kubectlOn writes a command on one object. The type/name form keeps a name
// that starts with a dash from being read as a flag.
func (s *State) kubectlOn(verb string, o Object, args ...string) string {
	kind := cmp.Or(o.Resource, strings.ToLower(o.Kind))
	// Built-in kinds are unambiguous, and their groups are long.
	if o.Group != "" && !strings.HasSuffix(o.Group, ".k8s.io") {
		kind += "." + o.Group
	}
	words := []string{verb, kind + "/" + o.Name}
	if o.Namespace != "" {
		words = append(words, "--namespace="+o.Namespace)
	}
	return s.kubectl(append(words, args...)...)
}

// withCost is the text of a step that deletes, disables or loosens something.
func withCost(action, cost string) string { return action + ". Cost: " + cost + "." }

// leavesCapabilities is a cost of each step that takes a kind or a version out of discovery.
const leavesCapabilities = "Charts that look for it in .Capabilities render without those parts, which Argo CD then prunes"

// The values given to these two are plain structs, which always encode.
func compactJSON[T any](value T) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func snippet[T any](value T) string {
	encoded, _ := yaml.Marshal(value)
	return strings.TrimSuffix(string(encoded), "\n")
}

// patchOperation is one step of a JSON patch.
type patchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// patchVersions writes the command that sets a field in some versions of a CRD. Each change
// first tests the name at its index, so a stale command fails and changes nothing.
func (s *State) patchVersions(crd CRD, field string, change func(version string) (value, wanted bool)) string {
	var patch []patchOperation
	for i, version := range crd.Versions {
		if value, wanted := change(version.Name); wanted {
			at := fmt.Sprintf("/spec/versions/%d/", i)
			patch = append(patch, patchOperation{"test", at + "name", version.Name}, patchOperation{"replace", at + field, value})
		}
	}
	return s.kubectlOn("patch", crd.Object, "--type=json", "-p", compactJSON(patch))
}

// stopServing writes the command that turns versions of a CRD off.
func (s *State) stopServing(crd CRD, versions ...string) string {
	return s.patchVersions(crd, "served", func(version string) (bool, bool) { return false, slices.Contains(versions, version) })
}

// listAggregatedAPIs leaves out the APIServices that the API server manages.
func (s *State) listAggregatedAPIs() string {
	return s.kubectl("get", "apiservices", "--selector="+automanagedLabel+" notin (onstart,true)")
}

// inspectBackend is the first step for any server behind a Service that fails.
func (s *State) inspectBackend(ref ServiceRef) Step {
	if service, ok := s.service(ref); ok && service.Selector != "" {
		return Step{
			Text:    "Bring back the pods behind the Service. Their events say why they are not ready:",
			Command: s.kubectl("describe", "pods", "--namespace="+ref.Namespace, "--selector="+service.Selector),
		}
	}
	return Step{
		Text:    "Bring back the server behind the Service. See what is left of it:",
		Command: s.kubectl("get", "services,endpointslices,pods", "--namespace="+ref.Namespace, "--output=wide"),
	}
}

// unregister is the last resort for an aggregated API.
func (s *State) unregister(api APIService, when string) Step {
	return Step{
		Text: withCost(when+", unregister the API", "its kinds vanish until the APIService is applied again, and whatever uses them fails. "+
			leavesCapabilities+". Its server's data stays, even for namespaces that are deleted meanwhile"),
		Command: s.kubectlOn("delete", api.Object),
	}
}
