package diagnose

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Severity says how urgent a finding is.
type Severity string

const (
	// Error breaks agents now, or will at the next restart or sync.
	Error Severity = "error"
	// Warning degrades agents, or breaks them only under further conditions.
	Warning Severity = "warning"
	// Info needs no action yet.
	Info Severity = "info"
)

// Severities lists every severity, the most urgent first.
func Severities() []Severity { return []Severity{Error, Warning, Info} }

// Finding is one fault, its proof and its cure.
type Finding struct {
	// Name stays the same while the fault lasts, and is a valid object name.
	Name     string   `json:"name"`
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	Objects  []Object `json:"objects,omitempty"`
	Evidence []string `json:"evidence"`
	// Impact is what the fault does to GitOps agents.
	Impact string `json:"impact"`
	Remedy []Step `json:"remedy"`
	// Follows is the name of the finding that causes this one, if there is one.
	Follows string `json:"follows,omitempty"`
	// Applications are those of Argo CD's that the fault affects, if they are known.
	Applications []Affected `json:"applications,omitempty"`
	// Clusters names the clusters that have the finding, in the report on a fleet.
	Clusters []string `json:"clusters,omitempty"`
	// Began is when the fault began, if the cluster records that.
	Began time.Time `json:"-"`
}

// Step is one part of a remedy.
type Step struct {
	Text string `json:"text"`
	// Command can be pasted into a POSIX shell.
	Command string `json:"command,omitempty"`
	// Snippet is YAML to paste where Text says.
	Snippet string `json:"snippet,omitempty"`
}

// Object names a Kubernetes object. One of Kind and Resource is enough.
type Object struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Resource  string `json:"resource,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// File is "path:line" for an object that was read from a manifest.
	File string `json:"file,omitempty"`
	// Owner is what installs the object, and would undo a change by hand. See [OwnerOf].
	Owner string `json:"owner,omitempty"`
}

// Identity is the same for the same object, in a cluster or in any file.
func (o Object) Identity() Object {
	o.File, o.Owner = "", ""
	return o
}

func (o Object) String() string {
	kind := cmp.Or(o.Kind, o.Resource)
	if o.Namespace == "" {
		return kind + " " + o.Name
	}
	return kind + " " + o.Namespace + "/" + o.Name
}

// planned reports whether the object comes from a manifest, and so has no
// status yet and cannot be patched.
func (o Object) planned() bool { return o.File != "" }

// subject tells an object from every other, in the name of a finding.
func (o Object) subject() string {
	parts := []string{strings.ToLower(cmp.Or(o.Kind, o.Resource)), o.Namespace, o.Name}
	if !strings.HasSuffix(o.Group, ".k8s.io") {
		parts = append(parts, o.Group)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ".")
}

// findingName joins a rule and its subject. A subject that had to be altered
// gets a hash, so that two subjects never share a name.
func findingName(rule, subject string) string {
	if subject == "" {
		return rule
	}
	if name := rule + "." + subject; len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return rule + "." + hashedName(subject, 180)
}

// hashedName keeps at most maxReadable letters, digits and dashes of text, and adds its hash.
func hashedName(text string, maxReadable int) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	readable := strings.Join(words, "-")
	sum := sha256.Sum256([]byte(text))
	return strings.TrimPrefix(fmt.Sprintf("%s-%x", readable[:min(len(readable), maxReadable)], sum[:4]), "-")
}
