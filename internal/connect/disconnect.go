package connect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// PlanDisconnect returns the changes that undo a cluster's connection, or with
// an empty name, every cluster's. What it cannot undo for one cluster is in the
// error, and does not hold up the plan for the others.
func (a *ArgoCD) PlanDisconnect(ctx context.Context, name string) (Plan, error) {
	secrets, local, err := a.secretsToDisconnect(ctx, name)
	if err != nil {
		return Plan{}, err
	}
	var plan Plan
	var problems []error
	for _, secret := range secrets {
		if err := a.planUndo(ctx, &plan, secret); err != nil {
			problems = append(problems, err)
			// A cluster that stays connected still needs the front's CA.
			local = local && serverOf(secret) != InCluster
		}
	}
	if local {
		trust, err := a.planUnmount(ctx)
		if i := slices.IndexFunc(secrets, isLocalAndRoutedByHand); i >= 0 && len(trust) > 0 {
			trust, err = nil, fmt.Errorf("the front's CA stays mounted, since Argo CD may still be sent to the front: remove proxyUrl from the config of Secret %s/%s, and run this again",
				a.namespace, secrets[i].Name)
		}
		plan.steps, problems = append(plan.steps, trust...), append(problems, err)
	}
	return plan, errors.Join(problems...)
}

func (a *ArgoCD) secretsToDisconnect(ctx context.Context, name string) (secrets []corev1.Secret, local bool, err error) {
	if name != "" {
		cluster, err := a.FindCluster(ctx, name)
		return cluster.secrets, cluster.isLocal(), err
	}
	if secrets, err = a.clusterSecrets(ctx); err == nil && len(secrets) == 0 {
		// "Nothing to change" about a mistyped namespace would invite an uninstall too soon.
		if workloads, err := a.workloads(ctx); err != nil || len(workloads) == 0 {
			return nil, false, errors.Join(err, a.errNotFound())
		}
	}
	return secrets, true, err
}

// isRoutedByHand spots a proxy that connect has no record of, as when a tool has replaced the annotations.
func isRoutedByHand(secret corev1.Secret) bool {
	config, err := configOf(secret)
	return err == nil && config.ProxyURL != "" && secret.Annotations[recordAnnotation] == ""
}

func isLocalAndRoutedByHand(secret corev1.Secret) bool {
	return serverOf(secret) == InCluster && isRoutedByHand(secret)
}

func (a *ArgoCD) planUndo(ctx context.Context, plan *Plan, secret corev1.Secret) error {
	warn := func(text string) {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("Secret %s/%s %s", a.namespace, secret.Name, text))
	}
	if isRoutedByHand(secret) {
		warn("has a proxyUrl that connect has no record of: if it leads to Breakwater, remove it yourself")
	}
	r, err := recordOf(secret)
	if err != nil || r == nil {
		return err
	}
	changed, err := disconnected(secret, r)
	if err != nil {
		return err
	}
	if r.Created && isBare(changed) {
		// An ApplicationSet deletes what it has deployed to a cluster that it no longer selects.
		switch selecting, err := a.setsThatNeed(ctx, secret.Labels); {
		case err != nil:
			warn("stays, with a direct route: " + err.Error())
		case len(selecting) > 0:
			warn(fmt.Sprintf("stays, with a direct route, since the ApplicationSets %q select it", selecting))
		default:
			changed = nil
		}
	}
	return a.planSecret(plan, secret, changed)
}
