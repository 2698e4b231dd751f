package diagnose

var conflictingSecrets = Rule{
	ID:    "conflicting-secrets",
	Doc:   "Two cluster Secrets or kubeconfigs of a fleet name one server, and disagree on how to reach it.",
	needs: []Input{InputClusters},
	check: checkConflictingSecrets,
}

func checkConflictingSecrets(p *ruleRun) {
	for _, cluster := range p.UnusableClusters {
		if cluster.Rival.Name == "" {
			continue
		}
		p.report("", Finding{
			Severity: Warning,
			Summary:  "Two descriptions of this server disagree on how to reach it",
			Objects:  []Object{cluster.Rival, cluster.Source},
			Evidence: []string{cluster.Problem},
			Impact:   "Each request travels by the route of its own Secret. One that does not show which Secret it comes from may be refused.",
			Remedy:   []Step{{Text: `Make the two agree, or delete one. If both are meant and have credential plugins, run "breakwater connect argocd" for them again.`}},
		})
	}
}
