package argocd

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"breakwater.dev/breakwater/internal/argocd"
)

type generators struct {
	Generators []generator `json:"generators"`
}

type generator struct {
	Clusters *struct {
		Selector metav1.LabelSelector `json:"selector"`
	} `json:"clusters"`
	Matrix generators `json:"matrix"`
	Merge  generators `json:"merge"`
}

// newlySelect reports whether a generator skips Argo CD's own cluster while that
// has no Secret, as any with a selector does, and would take one with these labels.
func (g generators) newlySelect(secretLabels labels.Set) bool {
	return slices.ContainsFunc(g.Generators, func(g generator) bool {
		if g.Clusters != nil {
			selector, err := metav1.LabelSelectorAsSelector(&g.Clusters.Selector)
			return err == nil && !selector.Empty() && selector.Matches(secretLabels)
		}
		return g.Matrix.newlySelect(secretLabels) || g.Merge.newlySelect(secretLabels)
	})
}

// refuseIfSelected fails if giving Argo CD's own cluster a Secret would make an
// ApplicationSet deploy there. Selecting on the Secret's type is the usual way
// to say "every cluster but this one".
func (a *ArgoCD) refuseIfSelected(ctx context.Context, secretLabels labels.Set) error {
	selecting, err := a.setsThatNeed(ctx, secretLabels)
	if len(selecting) > 0 {
		return fmt.Errorf("connecting %s needs a cluster Secret, and the ApplicationSets %q would then start to deploy to that cluster: "+
			"create the Secret yourself, with a label that their selectors exclude, and run this again", argocd.InCluster, selecting)
	}
	return err
}

// setsThatNeed names the ApplicationSets that select Argo CD's own cluster only if it has a Secret with these labels.
func (a *ArgoCD) setsThatNeed(ctx context.Context, secretLabels labels.Set) ([]string, error) {
	type applicationSet struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     generators        `json:"spec"`
	}
	var selecting []string
	err := argocd.Each(ctx, a.argo(), "applicationsets", func(set applicationSet) {
		if set.Spec.newlySelect(secretLabels) {
			selecting = append(selecting, set.Metadata.Namespace+"/"+set.Metadata.Name)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("checking which ApplicationSets select the cluster Secret: %w", err)
	}
	return selecting, nil
}
