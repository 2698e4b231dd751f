package diagnose

import (
	"cmp"
	"slices"
	"strings"
)

// reach says whom a fault affects beside the Applications that use its objects, kinds or webhooks.
type reach int

const (
	// affectsAll: every Application in the cluster, at any severity. The zero value is no others.
	affectsAll reach = iota + 1
	// losesCluster: as an error it fails Argo CD's load of the cluster, unless that goes through Breakwater.
	losesCluster
	// locksOut: the same even through Breakwater, but only if the account that was examined is Argo CD's.
	locksOut
)

// effect is what one rule's fault does to Argo CD.
type effect struct {
	reach reach
	// symptoms are the words of which an Application's error has one.
	symptoms []string
	// named says that such an error also names the API group or the webhook.
	named bool
	// follows lists the rules whose fault on the same object causes this one.
	follows []string
}

// effects is by rule. Any other rule affects the Applications that use its objects, and explains no error.
func effects() map[string]effect {
	const waits = "this Application waits for the kind" // Breakwater says so of a kind that it withholds.
	noSchema := []string{"error getting openapi resources", "failed to load open api schema"}
	noAPI := []string{"could not find", "unable to retrieve the complete list of server APIs", "currently unable to handle the request", "no matches for kind", waits}
	noCall := []string{"failed calling webhook"}
	deadAPI := []string{"unavailable-apiservice"}
	return map[string]effect{
		"shadowed-crd":    {reach: losesCluster, symptoms: noSchema},
		"frozen-openapi":  {symptoms: []string{"unable to resolve parseableType"}, named: true, follows: []string{"shadowed-crd"}},
		"invalid-openapi": {reach: losesCluster, symptoms: append(noSchema, "SchemaError"), follows: deadAPI},
		"heavy-crds":      {reach: affectsAll, symptoms: []string{"/openapi/v2?timeout="}},
		"heavy-resource":  {reach: affectsAll},
		"crd-churn":       {reach: affectsAll, follows: []string{"hot-loop"}},
		"slow-discovery":  {reach: affectsAll, follows: deadAPI},

		"unavailable-apiservice":  {symptoms: noAPI, named: true},
		"orphan-apiservice":       {symptoms: noAPI, named: true},
		"unlistable-resource":     {reach: losesCluster, symptoms: []string{"failed to load initial state of resource", waits}, named: true, follows: deadAPI},
		"unwatchable-resource":    {follows: deadAPI},
		"forbidden-resource":      {reach: locksOut, symptoms: []string{"cannot list resource"}},
		"conversion-webhook-down": {reach: losesCluster, symptoms: []string{"conversion webhook for", "failed to load initial state of resource", waits, "cannot be read as"}, named: true, follows: []string{"webhook-certificate"}},
		"stuck-crd":               {symptoms: []string{"while custom resource definition is terminating"}},

		"webhook-unreachable": {symptoms: noCall, named: true, follows: []string{"webhook-certificate"}},
		"webhook-certificate": {symptoms: []string{"x509", "PEM block"}, named: true},

		"unusable-cluster": {reach: affectsAll, symptoms: []string{"failed to get server version", "failed to get cluster", "error getting cluster"}},
	}
}

// breaksLoad reports whether a finding is one that fails a load of the cluster by the account that was examined.
func (e effect) breaksLoad(s *State, f Finding) bool {
	return f.Severity == Error && (e.reach == losesCluster || e.reach == locksOut && s.Cluster.AsAgent)
}

func (e effect) reachesAll(s *State, f Finding) bool {
	return e.reach == affectsAll || e.breaksLoad(s, f) && (e.reach == locksOut || !s.Cluster.Connected)
}

func (e effect) explains(s *State, f Finding, sc scope, message string) bool {
	if (e.reach == losesCluster || e.reach == locksOut) && !e.breaksLoad(s, f) {
		return false
	}
	return slices.ContainsFunc(e.symptoms, func(words string) bool { return strings.Contains(message, words) }) && (!e.named || sc.isNamedIn(message))
}

// linkCauses sets Follows on each finding that another explains.
func linkCauses(findings []Finding) {
	byRule := effects()
	for i := range findings {
		symptom := &findings[i]
		for _, cause := range findings {
			if !slices.Contains(byRule[symptom.Rule].follows, cause.Rule) || urgency(cause) > urgency(*symptom) {
				continue
			}
			// A finding with no subject is about the whole cluster.
			if symptom.Name == symptom.Rule || slices.ContainsFunc(cause.Objects, func(o Object) bool { return slices.Contains(symptom.Objects, o) }) {
				symptom.Follows = cmp.Or(symptom.Follows, cause.Name)
			}
		}
	}
}

func urgency(f Finding) int { return slices.Index(Severities(), f.Severity) }

// Failing counts the Applications whose error the finding explains.
func (f Finding) Failing() (count int) {
	for _, application := range f.Applications {
		if application.Error != "" {
			count++
		}
	}
	return count
}

// Sort puts the most urgent findings first, and among those the ones that fail the most Applications. Each is followed by its symptoms.
func Sort(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(urgency(a)-urgency(b), b.Failing()-a.Failing(), strings.Compare(a.Name, b.Name))
	})
	sorted, placed := make([]Finding, 0, len(findings)), make([]bool, len(findings))
	var place func(int)
	place = func(i int) {
		if placed[i] {
			return
		}
		placed[i] = true
		if cause := slices.IndexFunc(findings, func(f Finding) bool { return f.Name == findings[i].Follows }); cause >= 0 {
			place(cause)
		}
		sorted = append(sorted, findings[i])
		for j, symptom := range findings {
			if symptom.Follows == findings[i].Name && symptom.Follows != "" {
				place(j)
			}
		}
	}
	for i := range findings {
		place(i)
	}
	copy(findings, sorted)
}
