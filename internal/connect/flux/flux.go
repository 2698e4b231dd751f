// Package flux plans the changes that send Flux through Breakwater, and back.
package flux

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/connect"
)

// These two controllers, and their shards, apply what is in Git. The others would gain nothing from Breakwater.
const (
	fluxSelector  = connect.ComponentLabel + " in (kustomize-controller,helm-controller)"
	fluxContainer = "manager"
)

// Flux is one installation of Flux.
type Flux struct {
	connect.Agent
	controllers []connect.Workload
}

// Find reads the installation in the agent's namespace.
func Find(ctx context.Context, agent connect.Agent) (*Flux, error) {
	controllers, err := agent.Workloads(ctx, fluxSelector, connect.Deployment)
	if err == nil && len(controllers) == 0 {
		err = fmt.Errorf("found no Flux in the namespace %q (no Deployment with %s): check --namespace and --context", agent.Namespace, fluxSelector)
	}
	return &Flux{agent, controllers}, err
}

// Server is the address that Flux gets. Here a Front's ServerName may hold a port.
func Server(front connect.Front) *url.URL { return &url.URL{Scheme: "https", Host: front.ServerName} }

// Check reads the schema through Breakwater as one of the controllers, and says what it saw.
func (f *Flux) Check(ctx context.Context, front connect.Front) (saw string, err error) {
	ctx, stopForwarding := context.WithCancel(ctx)
	defer stopForwarding()
	config := &rest.Config{
		Host: Server(front).String(), TLSClientConfig: rest.TLSClientConfig{CAData: front.CA},
		UserAgent: "flux-check/" + connect.FieldManager, WarningHandler: rest.NoWarnings{},
	}
	if front.Service != nil {
		pods, err := f.ReadyPods(ctx, *front.Service)
		if err != nil {
			return "", err
		}
		proxy, err := f.Forward(ctx, pods[0])
		if err != nil {
			return "", fmt.Errorf("%w (--skip-check does without)", err)
		}
		// A Breakwater that serves another cluster refuses this tunnel, and so never sees the token.
		config.Host, config.ServerName, config.Proxy = argocd.InCluster, front.ServerName, http.ProxyURL(proxy)
	}
	if config.BearerToken, err = f.TokenOf(ctx, f.controllers[0]); err != nil {
		return "", err
	}
	if saw, err = connect.Probe(ctx, config); err != nil {
		return "", fmt.Errorf("the Breakwater at %s does not answer for Flux: %w", Server(front), err)
	}
	return saw, nil
}

// Connectable fails if the patch would harm a controller, whoever applies it.
func (f *Flux) Connectable(front connect.Front) error {
	variable := func(w connect.Workload, name, lowerCase string) string {
		return cmp.Or(connect.Variable(envOf(w), name).Value, connect.Variable(envOf(w), lowerCase).Value)
	}
	for _, w := range f.controllers {
		switch route := routeOf(w); {
		case !slices.ContainsFunc(w.Spec.Template.Spec.Containers, func(c corev1.Container) bool { return c.Name == fluxContainer }):
			return fmt.Errorf("%s has no container named %q", w, fluxContainer)
		case route.hasVariable && route.files != kubeconfigFiles:
			return fmt.Errorf("%s already sets KUBECONFIG: remove that first, also from Git", w)
		case variable(w, "HTTPS_PROXY", "https_proxy") != "" && connect.IsProxied(variable(w, "NO_PROXY", "no_proxy"), Server(front)):
			return fmt.Errorf("%s would send its requests for Breakwater to its HTTPS_PROXY: add %s to its NO_PROXY", w, Server(front).Hostname())
		}
	}
	return nil
}

// Connected names the controllers that go through Breakwater.
func (f *Flux) Connected() []string {
	return f.namesWhere(func(r fluxRoute) bool {
		return r.files == kubeconfigFiles && r.kubeconfig != "" && !r.bypassed || r.files == handMadeKubeconfig
	})
}

// Bypassed names the controllers on which the patch has no effect.
func (f *Flux) Bypassed() []string {
	return f.namesWhere(func(r fluxRoute) bool { return r.bypassed })
}

// Kept names the controllers that get the patch from Git, or from another tool.
func (f *Flux) Kept() []string {
	return f.namesWhere(func(r fluxRoute) bool { return r.keeper != "" })
}

func (f *Flux) namesWhere(matches func(fluxRoute) bool) (names []string) {
	for _, w := range f.controllers {
		if matches(routeOf(w)) {
			names = append(names, w.Name)
		}
	}
	return names
}

// PlanConnect patches the controllers in the cluster, and lifts a bypass.
func (f *Flux) PlanConnect(front connect.Front, untilRestarted bool) (*connect.Plan, error) {
	kubeconfig := fluxKubeconfig(front)
	return f.plan("connected", untilRestarted, func(_ *connect.Plan, w connect.Workload, patch patch) error {
		route := routeOf(w)
		if route.keeper != "" && route.kubeconfig != kubeconfig {
			return fmt.Errorf("%s has a patch for another address or CA, which %q would put back: "+
				"commit the patch that this command prints without --apply, and let Flux apply it first", w, route.keeper)
		}
		if route.kubeconfig != kubeconfig || route.files != kubeconfigFiles || !route.mounted {
			patch.addKubeconfig(kubeconfig)
		}
		if route.bypassed {
			patch.removeBypass()
		}
		return nil
	})
}

// PlanDisconnect takes the patch out of the controllers. Where Flux would put it back from Git, it adds the bypass instead.
func (f *Flux) PlanDisconnect(untilRestarted bool) (*connect.Plan, error) {
	return f.plan("disconnected", untilRestarted, func(plan *connect.Plan, w connect.Workload, patch patch) error {
		route := routeOf(w)
		if route.keeper != "" {
			if !route.bypassed {
				patch.addBypass()
			}
			return nil
		}
		if route.files == handMadeKubeconfig {
			plan.Warn("%s was connected by hand: take that patch out of Git, or Flux will put it back", w)
		}
		if route.kubeconfig != "" || route.mounted || route.files == kubeconfigFiles || route.files == handMadeKubeconfig {
			patch.removeKubeconfig(route)
		}
		if route.bypassed {
			patch.removeBypass()
		}
		return nil
	})
}

func (f *Flux) plan(done string, untilRestarted bool, fill func(*connect.Plan, connect.Workload, patch) error) (*connect.Plan, error) {
	plan := connect.NewPlan(done, argocd.ManagedCluster{Name: argocd.InClusterName})
	for _, w := range f.controllers {
		change := patch{connect.NewPatch(fluxContainer)}
		if err := fill(plan, w, change); err != nil {
			return nil, err
		}
		if len(change.Details) > 0 {
			plan.Add(plan.Outcomes, f.PatchStep(w, change.Patch))
		}
	}
	// Old pods are also left by a run that was cut short, and while Flux applies a change from Git.
	hasOldPods := slices.ContainsFunc(f.controllers, func(w connect.Workload) bool { return !w.Updated() })
	if untilRestarted && (hasOldPods || !plan.Empty()) {
		plan.Add(plan.Outcomes, connect.WaitStep("Flux", func(ctx context.Context) (string, error) {
			controllers, err := f.Workloads(ctx, fluxSelector, connect.Deployment)
			if behind := slices.DeleteFunc(controllers, connect.Workload.RolledOut); len(behind) > 0 {
				return behind[0].String(), nil
			}
			return "", err
		}))
	}
	return plan, nil
}
