package diagnose

import "k8s.io/apimachinery/pkg/util/validation"

// Cluster is one of a fleet's clusters.
type Cluster struct {
	Name string
	// Secret is Argo CD's Secret for it, or zero.
	Secret Object
	// Connected says that Argo CD reaches it through Breakwater, and AsAgent that it was read with Argo CD's rights.
	Connected, AsAgent bool
}

// KubectlFlags keep a pasted remedy away from the current context, which is another
// cluster. The command fails if the user has no context of this name.
func (c Cluster) KubectlFlags() []string {
	if c.Name == "" {
		return nil
	}
	return []string{"--context=" + c.Name}
}

// ClusterLabel returns a cluster's name as the value of a label, and as part of a
// name. One that had to be altered gets a hash, so that no two clusters share it.
func ClusterLabel(name string) string {
	if len(validation.IsDNS1123Subdomain(name)) == 0 && len(name) <= validation.LabelValueMaxLength {
		return name
	}
	return hashedName(name, 50)
}

// NameInCluster returns the name that a finding has among those of a whole fleet.
func NameInCluster(finding, cluster string) string {
	label := ClusterLabel(cluster)
	if name := label + "." + finding; len(name) <= validation.DNS1123SubdomainMaxLength {
		return name
	}
	return label + "." + hashedName(finding, 170)
}

// UnusableCluster is a cluster of a fleet that cannot be reached as it is described.
type UnusableCluster struct {
	Name string
	// Source is the Secret, file or context that describes it.
	Source Object
	// Rival, if set, describes the same server in another way. Both can be used, and Name is that server's address.
	Rival   Object
	Problem string
}

var unusableCluster = Rule{
	ID:    "unusable-cluster",
	Doc:   "One cluster of a fleet has a malformed Secret or kubeconfig, or cannot be reached with it.",
	needs: []Input{InputClusters},
	check: checkUnusableCluster,
}

func checkUnusableCluster(p *ruleRun) {
	for _, cluster := range p.UnusableClusters {
		p.report("", Finding{
			Severity: Error,
			Summary:  "The cluster cannot be used as it is described",
			Objects:  []Object{cluster.Source},
			Evidence: []string{cluster.Problem},
			Impact:   "No rule is checked there, and agents that go by the same description do not reach it. Other clusters are not affected.",
			Remedy:   []Step{{Text: "Correct what the evidence names, in " + cluster.Source.String() + " or in whatever writes it."}},
		})
	}
}

// RunOnUnusable returns the report of a cluster that cannot be examined.
func RunOnUnusable(cluster UnusableCluster, applications ...Application) Report {
	state := &State{UnusableClusters: []UnusableCluster{cluster}, Applications: applications}
	state.Coverage.Read(InputClusters)
	if cluster.Rival.Name != "" {
		return run(state, conflictingSecrets)
	}
	return run(state, unusableCluster)
}

// NotExamined returns the report of a cluster that may be well, and was not looked at.
func NotExamined(reason string) Report {
	state := &State{}
	state.Coverage.Read(InputClusters)
	state.Coverage.MissAll(reason)
	return run(state, unusableCluster)
}
